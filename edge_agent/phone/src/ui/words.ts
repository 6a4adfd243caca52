// Times, distances, money and modes, as travellers read them.

import type { Leg, Option } from "../service";

const MODES: Record<string, [name: string, colour: string]> = {
  walk: ["Walk", "#4a5a63"],
  bike: ["Bike", "#1d7a46"],
  car: ["Car", "#6b4bb0"],
  transit: ["Public transport", "#0b5fa5"],
  bus: ["Bus", "#0b5fa5"],
  tram: ["Tram", "#b3401f"],
  subway: ["Metro", "#a3215f"],
  rail: ["Train", "#a3215f"],
  ferry: ["Ferry", "#00727e"],
  cable: ["Cable car", "#7a5c00"],
};

export const modeName = (mode: string) => (MODES[mode] ?? MODES.transit)[0];

/** The line's own colour, if white letters can be read on it. */
export function colourOf(leg: Leg): string {
  const own = leg.route?.color ?? "";
  const [red, green, blue] = [1, 3, 5].map((at) => (parseInt(own.slice(at, at + 2), 16) / 255) ** 2.2);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue < 0.17 ? own : (MODES[leg.mode] ?? MODES.transit)[1];
}

/** On the city's clock, whatever zone the phone is set to. */
export const clock = (iso: string) => iso.slice(11, 16);

const minuteOf = (iso: string) => Math.floor(Date.parse(iso) / 60_000);

/** In whole minutes of the clock, so that it agrees with the two times beside it. */
export const tripTime = (option: Option) =>
  duration(60 * (minuteOf(option.arrive) - minuteOf(option.depart)));

export const day = (iso: string) =>
  new Date(iso).toLocaleDateString("en-GB", { dateStyle: "long", timeZone: "UTC" });

export const secondsOf = (leg: Leg) => (Date.parse(leg.arrive) - Date.parse(leg.depart)) / 1000;

export function duration(seconds: number): string {
  const minutes = Math.max(Math.round(seconds / 60), 1);
  return minutes < 60
    ? `${minutes} min`
    : `${Math.floor(minutes / 60)} h${minutes % 60 ? ` ${minutes % 60} min` : ""}`;
}

export const distance = (metres: number) =>
  metres < 995 ? `${Math.max(Math.round(metres / 10), 1) * 10} m` : `${(metres / 1000).toFixed(1)} km`;

export function money(amount: number, currency: string): string {
  if (!amount) return "Free";
  if (!/^[A-Z]{3}$/.test(currency)) return `${amount.toFixed(2)} ${currency}`.trim();
  return amount.toLocaleString("en", { style: "currency", currency });
}

export const counted = (count: number, noun: string) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const sentence = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);

export function titleOf(option: Option): string {
  const rides = option.legs.flatMap(({ mode, route }) => (route ? [`${modeName(mode)} ${route.name}`] : []));
  return rides.length ? rides.join(", then ") : `${modeName(option.mode)} ${option.summary}`.trim();
}
