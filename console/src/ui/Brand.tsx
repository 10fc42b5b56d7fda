import "./Brand.css";
import { Icon } from "./Icon";

export function Brand() {
  return (
    <span className="brand">
      <Icon name="bolt" size={24} />
      chidorid
    </span>
  );
}
