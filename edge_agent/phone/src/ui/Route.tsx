// One option, step by step, and the button that chooses it.

import type { Ranked } from "../model/ranking";
import type { Leg, Option, Place } from "../service";
import { Heading } from "./Heading";
import { Icon } from "./Icon";
import { Reason } from "./Options";
import {
  clock,
  colourOf,
  counted,
  distance,
  duration,
  modeName,
  money,
  secondsOf,
  titleOf,
  tripTime,
} from "./words";

interface Props {
  option: Option;
  ranked?: Ranked;
  currency: string;
  origin: Place;
  destination: Place;
  chosen: boolean;
  learning: boolean;
  onChoose(): void;
}

export function Route({ option, ranked, currency, origin, destination, chosen, learning, onChoose }: Props) {
  const figures = [
    ["Time", tripTime(option)],
    ["Cost", money(option.cost, currency)],
    option.mode === "transit"
      ? ["On foot", distance(option.walk_m)]
      : ["Distance", distance(option.distance_m)],
    option.wait_s >= 60 && ["Waiting", duration(option.wait_s)],
    option.congestion_cost >= 0.005 && ["Cost to others", money(option.congestion_cost, currency)],
  ].filter((figure) => figure !== false);
  return (
    <div class="route">
      <Heading>{titleOf(option)}</Heading>
      {ranked && <Reason ranked={ranked} />}
      <dl class="figures">
        {figures.map(([name, value]) => (
          <div>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
      <ol class="steps" aria-label="Steps">
        {option.legs.map((leg, at) => (
          <Step leg={leg} from={at ? leg.origin.name : origin.name} />
        ))}
        <li class="end">
          <time>{clock(option.arrive)}</time>
          <div>
            <b>{destination.name}</b>
          </div>
        </li>
      </ol>
      <div class="choose">
        <button class="filled" aria-disabled={chosen} onClick={() => chosen || onChoose()}>
          {chosen && <Icon name="check" />} {chosen ? "You are going this way" : "Go this way"}
        </button>
        <p role="status" class="quiet">
          {chosen &&
            (learning
              ? "Saved on this phone only. Your ranking has learned from it."
              : "Not saved, as learning is off.")}
        </p>
      </div>
    </div>
  );
}

function Step({ leg, from }: { leg: Leg; from: string }) {
  const { route, stops, streets, delay_s } = leg;
  const late =
    delay_s === null
      ? ""
      : Math.abs(delay_s) < 60
        ? ", on time"
        : `, ${duration(Math.abs(delay_s))} ${delay_s > 0 ? "late" : "early"}`;
  const within = route
    ? stops.map((stop) => stop.name)
    : streets.map((one) => `${one.name || "Path"}, ${distance(one.distance_m)}`);
  const length = `${route ? counted(stops.length + 1, "stop") : distance(leg.distance_m)}, ${duration(secondsOf(leg))}${late}`;
  return (
    <li class={leg.mode} style={{ "--line": colourOf(leg) }}>
      <time>{clock(leg.depart)}</time>
      <div>
        <b>{from}</b>
        <p>
          <Icon name={leg.mode} /> {modeName(leg.mode)} {route?.name}{" "}
          {route?.headsign ? `towards ${route.headsign}` : route?.long_name}
        </p>
        {within.length ? (
          <details>
            <summary>{length}</summary>
            <ul>
              {within.map((words) => (
                <li>{words}</li>
              ))}
            </ul>
          </details>
        ) : (
          <p class="quiet">{length}</p>
        )}
      </div>
    </li>
  );
}
