// biome-ignore-all lint/suspicious/noArrayIndexKey: Columns never move, and their titles may repeat.
import "./Table.css";
import type { ReactNode } from "react";

export interface Column<Row> {
  title: string;
  cell(row: Row): ReactNode;
  isNumeric?: boolean;
}

interface TableProps<Row> {
  label: string;
  columns: Column<Row>[];
  rows: Row[];
  keyOf(row: Row): string;
}

/** The first column names the row. On a phone, each row becomes a block, with its titles beside its values. */
export function Table<Row>({ label, columns, rows, keyOf }: TableProps<Row>) {
  return (
    <div className="table card">
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map(({ title, isNumeric }, index) => (
              <th key={index} scope="col" data-numeric={isNumeric}>
                {title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={keyOf(row)}>
              {columns.map(({ title, cell, isNumeric }, index) => (
                <td key={index} data-title={title} data-numeric={isNumeric}>
                  <div>{cell(row)}</div>
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
