import { Component, type ReactNode } from "react";
import { Page } from "./Page";
import { Failed } from "./States";

interface Props {
  /** The children are tried again when this changes. */
  resetKey: unknown;
  children: ReactNode;
}

/** Keeps a fault in one view from blanking the whole page. */
export class ErrorBoundary extends Component<Props, { error: Error | null }> {
  override state: { error: Error | null } = { error: null };

  static getDerivedStateFromError(error: Error) {
    return { error };
  }

  override componentDidUpdate(previous: Props) {
    if (this.state.error && previous.resetKey !== this.props.resetKey) this.setState({ error: null });
  }

  override render() {
    if (!this.state.error) return this.props.children;
    return (
      <Page title="Something went wrong" isNarrow>
        <Failed error={this.state.error} onRetry={() => location.reload()} />
      </Page>
    );
  }
}
