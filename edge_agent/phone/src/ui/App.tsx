// The frame around the screens, and the way between them. The browser's Back button works; no address changes.

import { useEffect, useRef, useState } from "preact/hooks";
import { refreshModel } from "../model/model";
import { type Activity, Helping } from "../rounds/helping";
import { leave } from "../rounds/membership";
import { type City, service } from "../service";
import * as store from "../store";
import { Icon } from "./Icon";
import { Planner } from "./Planner";
import { Privacy } from "./Privacy";
import { type Held, readHeld } from "./state";
import { Welcome } from "./Welcome";

type View = { privacy?: true; open?: number };

const DEFAULTS = {
  learn: false,
  help: false,
  onlyCharging: false,
  onMobileData: false,
  lifetimeEpsilon: 16,
  code: null,
};

/** `code` came with the link. */
export function App({ first, code }: { first: Held; code: string | null }) {
  const [held, setHeld] = useState(first);
  const [city, setCity] = useState<City | null>(null);
  const [problem, setProblem] = useState("");
  const [view, setView] = useState<View>({});
  const [activity, setActivity] = useState<Activity>({ state: "connecting" });
  const allowed = useRef(held.settings);
  const [helping] = useState(() => new Helping(() => allowed.current, setActivity));
  const { settings } = held;

  const save = (some: Partial<store.Settings>) =>
    store
      .change("settings", (kept) => ({ ...DEFAULTS, ...kept, ...some }))
      .catch(() => setProblem("That could not be saved. Check that the phone has room."));
  const findCity = () =>
    service.city().then(
      (found) => (setCity(found), setProblem("")),
      (error) => setProblem(error.message),
    );

  useEffect(() => {
    const refresh = (now: Held) => ((allowed.current = now.settings), setHeld(now));
    store.watch(() => void readHeld().then(refresh, () => {}));
    addEventListener("popstate", ({ state }) => setView(state ?? {}));
    if (settings && code) void save({ code });
    void findCity();
    void helping.run();
  }, []);

  useEffect(() => {
    if (!settings) return;
    void refreshModel();
    void navigator.serviceWorker?.register("/offline.js").catch(() => {});
    if (settings.learn) void navigator.storage?.persist?.();
  }, [Boolean(settings)]);

  function go(next: View) {
    history.pushState(next, "");
    setView(next);
  }

  async function erase() {
    await save({ help: false }); // or another tab would join again at once
    allowed.current = undefined;
    await leave();
    await store.erase();
    location.reload();
  }

  const within = settings && (view.privacy || view.open !== undefined);
  return (
    <>
      <header>
        {within ? (
          <button class="round" aria-label="Back" onClick={() => history.back()}>
            <Icon name="back" />
          </button>
        ) : (
          <img src="/icon.svg" alt="" width={32} height={32} />
        )}
        <h1>{document.title}</h1>
        {settings && !view.privacy && (
          <button class="pill" onClick={() => go({ ...view, privacy: true })}>
            <Icon name="shield" /> Privacy
            {["code", "unknown"].includes(activity.state) && (
              <span class="dot" role="img" aria-label="needs your answer" />
            )}
          </button>
        )}
      </header>
      <div role="alert">
        {problem && (
          <p class="problem">
            {problem}{" "}
            {!city && (
              <button class="link" onClick={findCity}>
                Try again
              </button>
            )}
          </p>
        )}
      </div>
      {!settings && <Welcome onAnswer={(learn, help) => save({ learn, help, code })} />}
      {settings && view.privacy && (
        <Privacy
          held={held}
          settings={settings}
          activity={activity}
          onChange={save}
          onVouch={() => (helping.vouched = true)}
          onErase={erase}
        />
      )}
      {settings && city && (
        <Planner
          city={city}
          held={held}
          open={view.open ?? null}
          hidden={Boolean(view.privacy)}
          onOpen={(open) => go({ open })}
        />
      )}
    </>
  );
}
