import "./Pager.css";
import { useAddress, withQuery } from "../lib/router";
import { Link } from "./Link";

// A page names only the one after it, so the way back is noted here: for each address, the page that led to it.
const previousPages = new Map<string, string>();

/** Links to the other pages of a list. The current page is the address's parameter `page`. */
export function Pager({ nextPage }: { nextPage: string | null }) {
  const { path, query } = useAddress();
  const page = query.get("page") ?? "";
  if (!page && nextPage === null) return null;

  const addressOf = (other: string) => withQuery(path, { page: other }, query);
  const link = (text: string, other: string, onFollow?: () => void) => (
    <Link
      className="button"
      to={addressOf(other)}
      onClick={() => {
        onFollow?.();
        requestAnimationFrame(() => scrollTo(0, 0));
      }}
    >
      {text}
    </Link>
  );
  const previous = previousPages.get(addressOf(page));
  return (
    <nav className="pager row" aria-label="Pages">
      {page && previous !== "" && link("First", "")}
      {page && previous !== undefined && link("Previous", previous)}
      {nextPage !== null && link("Next", nextPage, () => previousPages.set(addressOf(nextPage), page))}
    </nav>
  );
}
