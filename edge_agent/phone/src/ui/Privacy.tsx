// The traveller's say: what the phone may do, what it has spent, and erasing it all.

import { useRef } from "preact/hooks";
import type { Activity } from "../rounds/helping";
import type { Settings } from "../store";
import { Heading } from "./Heading";
import type { Held } from "./state";
import { Promises } from "./Welcome";
import { counted } from "./words";

const BUDGETS = [8, 16, 32];
const STATES: Record<string, string> = {
  off: "Not helping.",
  "other-tab": "Another tab of this app is helping.",
  connecting: "Connecting…",
  "no-job": "Connected. Nothing is being trained just now.",
  ready: "Ready, and waiting for other phones.",
  "in-round": "Taking part in a round.",
  finished: "Training has finished. Thank you.",
  offline: "Paused: there is no network.",
  hidden: "Paused while the app is out of sight.",
  battery: "Paused: the battery is below half.",
  charger: "Paused until the phone is charging.",
  "mobile-data": "Paused on mobile data.",
  unknown: "Paused: this browser does not say how the battery and the network are.",
};

interface Props {
  held: Held;
  settings: Settings;
  activity: Activity;
  onChange(change: Partial<Settings>): void;
  onVouch(): void;
  onErase(): void;
}

export function Privacy({ held, settings, activity, onChange, onVouch, onErase }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const toggle = (label: string, detail: string, on: boolean, set: (on: boolean) => Partial<Settings>) => (
    <label class="setting">
      <span>
        {label} <small>{detail}</small>
      </span>
      <input
        type="checkbox"
        role="switch"
        checked={on}
        onChange={({ currentTarget }) => onChange(set(currentTarget.checked))}
      />
    </label>
  );
  const enterCode = (event: Event) => {
    event.preventDefault();
    onChange({
      code: String(new FormData(event.currentTarget as HTMLFormElement).get("code")).trim() || null,
    });
  };
  const spent = Math.ceil(held.epsilon * 100 - 1e-6) / 100 || 0;
  return (
    <main class="page privacy">
      <Heading>Privacy</Heading>
      <section class="card" aria-label="What this phone may do">
        {toggle(
          "Learn my taste",
          `${counted(held.choices, "choice")} on this phone`,
          settings.learn,
          (learn) => ({ learn, help: learn && settings.help }),
        )}
        {toggle("Help everyone", "While the app is open", settings.help, (help) => ({
          help,
          learn: help || settings.learn,
        }))}
        {settings.help &&
          toggle(
            "Only while charging",
            "Otherwise, above half a battery too",
            settings.onlyCharging,
            (onlyCharging) => ({ onlyCharging }),
          )}
        {settings.help &&
          toggle(
            "Also on mobile data",
            "A round takes a few kilobytes",
            settings.onMobileData,
            (onMobileData) => ({ onMobileData }),
          )}
        <p role="status" class="activity">
          {!("reason" in activity)
            ? STATES[activity.state]
            : activity.state === "declined"
              ? `Not taking part: ${activity.reason.split(";")[0]}.`
              : activity.reason}
        </p>
        {activity.state === "unknown" && (
          <button class="outlined" onClick={onVouch}>
            Help during this visit
          </button>
        )}
        {activity.state === "code" && (
          <form class="row code" onSubmit={enterCode}>
            <input
              name="code"
              aria-label="Your code"
              placeholder="ABCD-EFGH-…"
              autocomplete="off"
              autocapitalize="characters"
              maxLength={100}
            />
            <button class="outlined">Use code</button>
          </form>
        )}
      </section>
      <section class="card" aria-labelledby="budget">
        <h3 id="budget">Privacy budget</h3>
        <p class="spent">
          <b>{spent.toFixed(2)}</b> of {settings.lifetimeEpsilon} spent, on{" "}
          {counted(held.uploads, "contribution")}
        </p>
        <progress aria-labelledby="budget" value={spent} max={settings.lifetimeEpsilon} />
        <p class="quiet">
          This number, epsilon, bounds what anyone could work out about your choices from what this phone has
          sent for training. Lower is more private. At your limit the phone stops helping, and goes on
          ranking.
        </p>
        <label class="setting">
          <span>My limit</span>
          <select
            value={settings.lifetimeEpsilon}
            onChange={({ currentTarget }) => onChange({ lifetimeEpsilon: Number(currentTarget.value) })}
          >
            {BUDGETS.map((budget) => (
              <option value={budget}>{budget}</option>
            ))}
          </select>
        </label>
      </section>
      <section class="card" aria-labelledby="how">
        <h3 id="how">How it works</h3>
        <Promises />
      </section>
      <button class="outlined danger" onClick={() => dialog.current!.showModal()}>
        Erase everything
      </button>
      <dialog ref={dialog} aria-labelledby="sure">
        <h3 id="sure">Erase everything?</h3>
        <p>
          This removes your choices, settings and key from this phone, and has the service forget the phone.
          What it has already added to a group's total cannot be taken back.
        </p>
        <div class="row">
          <button class="outlined" onClick={() => dialog.current!.close()}>
            Keep it
          </button>
          <button class="filled danger" onClick={onErase}>
            Erase
          </button>
        </div>
      </dialog>
    </main>
  );
}
