// Line icons on a grid of 24. Words always stand beside them, so screen readers pass them over.

const circle = (x: number, y: number, r: number) =>
  `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const TRAIN =
  "M8 3h8a3 3 0 0 1 3 3v8a3 3 0 0 1-3 3H8a3 3 0 0 1-3-3V6a3 3 0 0 1 3-3zM5 10h14M9 13.5h.01M15 13.5h.01M9 17l-2 4M15 17l2 4";
const BUS =
  "M7 3h10a2 2 0 0 1 2 2v13H5V5a2 2 0 0 1 2-2zM5 11h14M8.5 14.5h.01M15.5 14.5h.01M8 18v2.5M16 18v2.5";
const PATHS: Record<string, string> = {
  walk: `${circle(13, 4, 1.3)}M12.5 8l-1.5 6 3 3v4M11 14l-3 7M12.5 8l-4 2v3M12.5 8l2 3.5 3 1`,
  bike: `${circle(5.5, 16, 3.5)}${circle(18.5, 16, 3.5)}M5.5 16l4-7h6.5l-4 7zM18.5 16l-3.5-10h-2M8 6.5h3`,
  car: "M4 17v-5l2.2-6h11.6l2.2 6v5zM4 12h16M7.5 14.5h.01M16.5 14.5h.01M6.5 17v2.5M17.5 17v2.5",
  bus: BUS,
  transit: BUS,
  stop: BUS,
  tram: TRAIN,
  subway: TRAIN,
  rail: TRAIN,
  ferry: "M3 14l9-3 9 3-3 6H6zM7 12.5V7h10v5.5M12 7V3",
  pin: `M12 21s-7-6.5-7-11.5a7 7 0 0 1 14 0c0 5-7 11.5-7 11.5z${circle(12, 9.5, 2.3)}`,
  locate: `${circle(12, 12, 6)}${circle(12, 12, 1.2)}M12 2v4M12 18v4M2 12h4M18 12h4`,
  swap: "M8 20V5M4 9l4-4 4 4M16 4v15M12 15l4 4 4-4",
  back: "M20 12H5M11 5l-7 7 7 7",
  shield: "M12 3l8 3v6c0 4.5-3.5 7.5-8 9-4.5-1.5-8-4.5-8-9V6zM8.5 12l2.5 2.5 4.5-5",
  phone:
    "M8 2.5h8a1.5 1.5 0 0 1 1.5 1.5v16a1.5 1.5 0 0 1-1.5 1.5H8A1.5 1.5 0 0 1 6.5 20V4A1.5 1.5 0 0 1 8 2.5zM11 18h2",
  people: `${circle(9, 8, 3)}M3 20a6 6 0 0 1 12 0M16 5.2a3 3 0 0 1 0 5.6M18 14.8a6 6 0 0 1 3 5.2`,
  clock: `${circle(12, 12, 9)}M12 7v5l3 2`,
  check: "M5 12.5l4.5 4.5L19 7",
  next: "M9 6l6 6-6 6",
};

export const Icon = ({ name }: { name: string }) => (
  <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
    <path d={PATHS[name] ?? PATHS.pin} />
  </svg>
);
