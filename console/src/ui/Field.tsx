import "./Field.css";
import { type ComponentProps, type ReactNode, useEffect, useId, useRef } from "react";
import { jsonProblem } from "../lib/json";

interface Labelled {
  label: string;
  hint?: ReactNode;
  value: string;
  onChange(value: string): void;
}

type Control<Tag extends "input" | "textarea"> = Labelled & Omit<ComponentProps<Tag>, keyof Labelled>;

export function TextField({ label, hint, onChange, ...rest }: Control<"input">) {
  return (
    <Field label={label} hint={hint}>
      {(ids) => <input autoComplete="off" {...ids} {...rest} onChange={(event) => onChange(event.target.value)} />}
    </Field>
  );
}

export function TextArea({ label, hint, onChange, ...rest }: Control<"textarea">) {
  return (
    <Field label={label} hint={hint}>
      {(ids) => <textarea rows={2} {...ids} {...rest} onChange={(event) => onChange(event.target.value)} />}
    </Field>
  );
}

/** A form cannot be submitted while this holds a text that is not JSON. */
export function JsonField({ hint, ...rest }: Control<"textarea">) {
  const area = useRef<HTMLTextAreaElement>(null);
  const problem = rest.value.trim() ? jsonProblem(rest.value) : null;
  useEffect(() => area.current?.setCustomValidity(problem ?? ""), [problem]);
  return (
    <TextArea
      ref={area}
      className="mono"
      rows={4}
      spellCheck={false}
      autoCapitalize="off"
      aria-invalid={problem !== null}
      hint={problem ? "This is not JSON yet. A text needs double quotes around it." : hint}
      {...rest}
    />
  );
}

interface CheckboxProps {
  checked: boolean;
  onChange(checked: boolean): void;
  children: ReactNode;
}

export function Checkbox({ checked, onChange, children }: CheckboxProps) {
  return (
    <label className="checkbox">
      <input type="checkbox" checked={checked} onChange={(event) => onChange(event.target.checked)} />
      <span>{children}</span>
    </label>
  );
}

interface FieldProps extends Pick<Labelled, "label" | "hint"> {
  children(ids: { id: string; "aria-describedby"?: string }): ReactNode;
}

function Field({ label, hint, children }: FieldProps) {
  const id = useId();
  const hintId = hint ? `${id}-hint` : undefined;
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      {children({ id, "aria-describedby": hintId })}
      {hint && <p id={hintId}>{hint}</p>}
    </div>
  );
}
