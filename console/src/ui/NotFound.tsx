import { Link } from "./Link";
import { Page } from "./Page";
import { Empty } from "./States";

export function NotFound() {
  return (
    <Page title="Not found" isNarrow>
      <Empty icon="search" title="There is no such page">
        <p>The address may be mistyped, or cut short.</p>
        <Link to="/runs" className="button">
          Go to the runs
        </Link>
      </Empty>
    </Page>
  );
}
