// Fetches this page again and changes only what differs, so scroll, focus and selection stay where they are.
const EVERY_MS = 3000, TYPING_MS = 200, PATIENCE_MS = 10000;
const byId = (id) => document.getElementById(id);
const key = (node) => node.id || node.nodeName + (node.nodeName === "OPTION" ? node.value : "");
const selected = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);
const held = (node) => node.contains(document.activeElement) || selected(node);

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (!(old instanceof Element)) {
    if (!selected(old)) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const spare = Map.groupBy(old.childNodes, key);
  const wanted = [...fresh.childNodes].map((node) => {
    const twin = spare.get(key(node))?.shift();
    return twin ? patch(twin, node) : node;
  });
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());
  wanted.forEach((node, index) => {
    while (old.childNodes[index] !== node) {
      // Moving a node would drop its focus and selection, so the others move around it.
      if (node.parentNode === old && held(node)) old.childNodes[index].remove();
      else old.insertBefore(node, old.childNodes[index] ?? null);
    }
  });
  return old;
}

let timer, turn = 0;

function refreshIn(ms, asked = false) {
  const mine = ++turn;
  clearTimeout(timer);
  timer = setTimeout(async () => {
    const due = (byId("live").checked || byId("stale").textContent) && !document.hidden;
    if (asked || due) await refresh(() => mine === turn);
    if (mine === turn) refreshIn(EVERY_MS);
  }, ms);
}

async function refresh(stillWanted) {
  let trouble = "";
  try {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (answer.status === 401) return location.reload();
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (!answer.ok) trouble = `The coordinator cannot show this page (HTTP ${answer.status}).`;
    else if (stillWanted()) for (const id of ["main", "as-of"]) patch(byId(id), page.getElementById(id));
  } catch {
    trouble = "Cannot reach the coordinator.";
  }
  const words = trouble && `${trouble} This is how things stood at ${byId("as-of").textContent}. Trying again.`;
  if (byId("stale").textContent !== words) byId("stale").textContent = words;
}

document.addEventListener("visibilitychange", () => refreshIn(0));
document.addEventListener("input", ({ target }) => {
  if (target.id === "live") refreshIn(0);
  if (target.form?.id !== "filters") return;
  history.replaceState(null, "", "?" + new URLSearchParams([...new FormData(target.form)].filter(([, value]) => value)));
  refreshIn(TYPING_MS, true);
});
refreshIn(EVERY_MS);
