// Starts the app.

import { render } from "preact";
import { App } from "./ui/App";
import { readHeld } from "./ui/state";

// A code travels after the #, which no browser sends to a server. It should not stay in the history either.
const code = new URLSearchParams(location.hash.slice(1)).get("code");
history.replaceState(null, "", "/");
addEventListener("hashchange", () => location.hash && location.reload());

const root = document.getElementById("app")!;
readHeld().then(
  (first) => render(<App first={first} code={code} />, root),
  () =>
    (root.textContent =
      "This app needs to keep data on your phone. Allow site data in your browser, then reload."),
);
