// The ways to go, best first, each with the reason for its place.

import type { Ranked } from "../model/ranking";
import type { Option, Plan } from "../service";
import { Icon } from "./Icon";
import {
  clock,
  colourOf,
  counted,
  distance,
  modeName,
  money,
  secondsOf,
  sentence,
  titleOf,
  tripTime,
} from "./words";

export function Legs({ option }: { option: Option }) {
  const legs = option.legs.filter((leg) => leg.route || option.legs.length === 1 || secondsOf(leg) >= 60);
  return (
    <span class="legs" aria-hidden="true">
      {legs.map((leg, at) => (
        <>
          {at > 0 && <Icon name="next" />}
          <span
            class={leg.mode === "walk" && legs.length > 1 ? "leg" : "leg ride"}
            style={{ "--line": colourOf(leg) }}
          >
            <Icon name={leg.mode} />
            {leg.route?.name ?? (legs.length > 1 ? Math.round(secondsOf(leg) / 60) : modeName(leg.mode))}
          </span>
        </>
      ))}
    </span>
  );
}

export function Reason({ ranked: { pros, con } }: { ranked: Ranked }) {
  if (!pros.length && !con) return null;
  return (
    <span class="reason">
      {pros.length > 0 && <span class="pro">{sentence(pros.join(", "))}. </span>}
      {con && `${pros.length ? `But ${con}` : sentence(con)}.`}
    </span>
  );
}

function facts(option: Option, currency: string): string {
  const rides = option.mode === "transit";
  return [
    `${clock(option.depart)}–${clock(option.arrive)}`,
    money(option.cost, currency),
    rides ? `${distance(option.walk_m)} on foot` : distance(option.distance_m),
    option.transfers ? counted(option.transfers, "change") : !rides && option.summary,
    option.live && "live",
  ]
    .filter(Boolean)
    .join(" · ");
}

interface Props {
  plan: Plan;
  ranking: Ranked[];
  basis: string;
  credit: string;
  onOpen(index: number): void;
}

export function Options({ plan, ranking, basis, credit, onOpen }: Props) {
  return (
    <>
      <div class="caption">
        <h2>{ranking.length ? `${counted(ranking.length, "way")} to go` : "No way found"}</h2>
        <p class="quiet">{ranking.length > 0 && basis}</p>
      </div>
      <ol class="options" aria-label="Options, best first">
        {ranking.map((ranked, place) => {
          const option = plan.options[ranked.index];
          return (
            <li key={ranked.index}>
              <button
                id={`option-${ranked.index}`}
                class={place ? "option" : "option first"}
                onClick={() => onOpen(ranked.index)}
              >
                <span class="unseen">{titleOf(option)}, </span>
                <Legs option={option} />
                <b class="duration">{tripTime(option)}</b>
                <span class="facts">{facts(option, plan.currency)}</span>
                <Reason ranked={ranked} />
                {ranked.raised && <span class="badge">Moved up by your choices</span>}
              </button>
            </li>
          );
        })}
      </ol>
      {[...plan.notes, credit].map((note) => (
        <p class="quiet note">{note}</p>
      ))}
    </>
  );
}
