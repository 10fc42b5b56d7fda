import "./Reconnecting.css";
import { useIsConnected } from "../api/connection";
import { Icon } from "../ui/Icon";

export function Reconnecting() {
  return (
    <div className="reconnecting" role="status">
      {!useIsConnected() && (
        <p>
          <Icon name="retry" size={14} /> Reconnecting to the daemon. This page may be out of date.
        </p>
      )}
    </div>
  );
}
