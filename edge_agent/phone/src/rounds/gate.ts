// Whether the phone has battery and network to spare. It looks at nothing else.

import type { Settings } from "../store";

const LEAST_BATTERY = 0.5;

interface Senses {
  getBattery?(): Promise<{ charging: boolean; level: number }>;
  connection?: { type?: string; saveData?: boolean };
}

export type Hindrance = "offline" | "hidden" | "battery" | "charger" | "mobile-data" | "unknown";

/** Some browsers tell neither. There the traveller must `vouch` for both, at each visit. */
export async function hindrance(settings: Settings, vouched: boolean): Promise<Hindrance | null> {
  const senses = navigator as Senses;
  const [battery, link] = [await senses.getBattery?.().catch(() => undefined), senses.connection];
  if (!navigator.onLine) return "offline";
  if (document.hidden) return "hidden"; // the browser may freeze it at any moment, with a cohort waiting
  if (battery && !battery.charging && settings.onlyCharging) return "charger";
  if (battery && !battery.charging && battery.level < LEAST_BATTERY) return "battery";
  if ((link?.type === "cellular" || link?.saveData) && !settings.onMobileData) return "mobile-data";
  return vouched || (battery && (link || settings.onMobileData)) ? null : "unknown";
}
