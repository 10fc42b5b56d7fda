import "./SpendingChart.css";
import { type PointerEvent, useState } from "react";
import { cost, dollars } from "../lib/format";
import { Visible } from "../ui/Visible";
import { type Period, type Series, ticksUpTo } from "./series";

const AXIS = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD", maximumSignificantDigits: 2 });
const TIME_LABELS = 5;

interface Props {
  /** Says what the chart shows to those who cannot see it. */
  description: string;
  total: Period;
  buckets: Period[];
  series: Series[];
  nameOf(bucket: Period): string;
}

/** Stacked bars. The legend has the figures of the bar under the pointer, or else of the whole period. */
export function SpendingChart({ description, total, buckets, series, nameOf }: Props) {
  const [pointedAt, pointAt] = useState<number>();
  const pointed = pointedAt === undefined ? undefined : buckets[pointedAt];
  const ticks = ticksUpTo(Math.max(...buckets.map((bucket) => bucket.known_cost_usd)));

  // Positions are percentages, so that the chart fits any width without scaling its text.
  const x = (slots: number) => `${(100 * slots) / buckets.length}%`;
  const share = (amount: number) => (100 * amount) / (ticks.at(-1) ?? 1);
  const y = (amount: number) => `${100 - share(amount)}%`;
  const labelEvery = Math.ceil(buckets.length / TIME_LABELS);

  function point({ clientX, currentTarget }: PointerEvent) {
    const { left, width } = currentTarget.getBoundingClientRect();
    pointAt(Math.floor(((clientX - left) / width) * buckets.length));
  }

  function bar(bucket: Period, index: number) {
    let top = 0;
    return series.map(({ colour, costIn }) => {
      const amount = costIn(bucket);
      top += amount;
      return (
        <rect key={colour} x={x(index + 0.15)} width={x(0.7)} y={y(top)} height={`${share(amount)}%`} fill={colour} />
      );
    });
  }

  return (
    <figure className="chart card">
      <svg
        role="img"
        aria-label={description}
        onPointerMove={point}
        onPointerDown={point}
        onPointerLeave={({ pointerType }) => pointerType === "mouse" && pointAt(undefined)}
      >
        {pointed && <rect className="chart-pointed" x={x(pointedAt ?? 0)} width={x(1)} height="100%" />}
        {ticks.map((tick) => (
          <g key={tick}>
            <line x2="100%" y1={y(tick)} y2={y(tick)} />
            <text x={-8} y={y(tick)} dy="0.35em" textAnchor="end">
              {AXIS.format(tick)}
            </text>
          </g>
        ))}
        {buckets.map((bucket, index) => (
          <g key={bucket.start}>
            {bar(bucket, index)}
            {(buckets.length - 1 - index) % labelEvery === 0 && (
              <text x={x(index + 0.5)} y="100%" dy="1.6em" textAnchor="middle">
                {nameOf(bucket)}
              </text>
            )}
          </g>
        ))}
      </svg>
      <figcaption>
        <p className="chart-entry">
          <strong>{pointed ? nameOf(pointed) : "Whole period"}</strong>
          <strong>{cost(pointed ?? total)}</strong>
        </p>
        {series.map(({ name, colour, costIn }) => (
          <p key={colour} className="chart-entry">
            <span className="truncate">
              <Swatch colour={colour} />
              <Visible text={name} />
            </span>
            <span className="muted">{costIn(pointed ?? total) ? dollars(costIn(pointed ?? total)) : "–"}</span>
          </p>
        ))}
      </figcaption>
    </figure>
  );
}

export function Swatch({ colour }: { colour: string }) {
  return <span className="swatch" style={{ background: colour }} />;
}
