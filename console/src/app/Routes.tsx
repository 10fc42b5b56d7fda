import { segmentsOf, useAddress } from "../lib/router";
import { NotFound } from "../ui/NotFound";

export function Routes() {
  const [section] = segmentsOf(useAddress().path);
  switch (section) {
    default:
      return <NotFound />;
  }
}
