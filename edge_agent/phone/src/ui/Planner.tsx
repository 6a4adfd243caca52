// The main screen: the search, the map, and under it the options, one route, or the last trip.

import { useEffect, useRef, useState } from "preact/hooks";
import { MapView } from "../map/MapView";
import { figuresOf } from "../model/layout";
import { refreshModel } from "../model/model";
import { type City, type Place, type Plan, type Point, service } from "../service";
import * as store from "../store";
import { Feedback } from "./Feedback";
import { Options } from "./Options";
import { Route } from "./Route";
import { type Query, Search } from "./Search";
import { type Held, useRanking } from "./state";
import { day } from "./words";

/** A plan and its ends. One plan gives one choice, however often the traveller changes their mind. */
type Found = { origin: Place; destination: Place; plan: Plan; chosen?: number; choice?: number };

const NOT_SAVED = "That could not be saved. Check that the phone has room.";

interface Props {
  city: City;
  held: Held;
  open: number | null; // the option whose route is shown
  hidden: boolean;
  onOpen(index: number): void;
}

export function Planner({ city, held, open, hidden, onOpen }: Props) {
  const timetabled = city.default_depart.slice(0, 10) === city.now.slice(0, 10);
  const [query, setQuery] = useState<Query>({
    origin: null,
    destination: null,
    depart: timetabled ? null : city.default_depart.slice(0, 16),
  });
  const [found, setFound] = useState<Found | null>(null);
  const [problem, setProblem] = useState("");
  const [thanks, setThanks] = useState("");
  const saving = useRef(false);
  const { ranking, basis } = useRanking(found?.plan ?? null, held);
  const change = (some: Partial<Query>) => setQuery((last) => ({ ...last, ...some }));
  const { origin, destination, depart } = query;

  useEffect(() => {
    let wanted = true;
    setFound(null);
    setProblem("");
    setThanks("");
    if (!origin || !destination) return;
    void refreshModel();
    service.plan(origin, destination, depart ?? undefined).then(
      (plan) => wanted && setFound({ origin, destination, plan }),
      (error) => wanted && setProblem(error.message),
    );
    return () => void (wanted = false);
  }, [query]);

  const lastOpen = useRef(open);
  useEffect(() => {
    if (open === null) document.getElementById(`option-${lastOpen.current}`)?.focus({ preventScroll: true });
    lastOpen.current = open;
  }, [open]);

  const shown = found ?? (open === null ? null : held.trip);
  const route = open === null ? null : shown?.plan.options[open];

  async function choose(trip: Found, chosen: number) {
    if (saving.current) return;
    saving.current = true;
    try {
      const record = { options: trip.plan.options.map(figuresOf), chosen };
      const choice = held.settings?.learn
        ? await store.addChoice(record, { ...trip, chosen }, trip.choice)
        : undefined;
      setFound((now) => (now?.plan === trip.plan ? { ...now, chosen, choice } : now));
    } catch {
      setProblem(NOT_SAVED);
    }
    saving.current = false;
  }

  const answer = (trip: store.Trip, chosen: number | null) =>
    store.settleTrip(trip, chosen).then(
      () => setThanks(chosen === null ? "That trip is forgotten." : "Thank you. That stays on this phone."),
      () => setProblem(NOT_SAVED),
    );

  const tap = (point: Point) =>
    !(origin && destination) &&
    !route &&
    service.nearest(point).then(
      ({ name }) => change({ [origin ? "destination" : "origin"]: { ...point, name } }),
      (error) => setProblem(error.message),
    );

  const asked = Boolean(origin && destination);
  const best = found && ranking?.length ? found.plan.options[ranking[0].index] : null;
  return (
    <main class={route ? "planner following" : "planner"} hidden={hidden}>
      <Search city={city} query={query} onChange={change} onProblem={setProblem} />
      <MapView
        city={city}
        origin={shown?.origin ?? origin}
        destination={shown?.destination ?? destination}
        option={route ?? best}
        onTap={tap}
      />
      <section class="sheet" aria-label="Trip" key={route ? "route" : "list"}>
        <div role="alert">
          {problem && (
            <p class="problem">
              {problem}{" "}
              {asked && !found && (
                <button class="link" onClick={() => change({})}>
                  Try again
                </button>
              )}
            </p>
          )}
        </div>
        <p role="status" class={thanks ? "thanks" : "unseen"}>
          {thanks || (found && ranking && !route && `Found ${ranking.length}. ${basis}.`)}
        </p>
        {route && shown ? (
          <Route
            {...shown}
            option={route}
            ranked={ranking?.find(({ index }) => index === open)}
            currency={shown.plan.currency}
            chosen={shown.chosen === open}
            learning={shown.choice !== undefined}
            onChoose={() => choose(shown, open!)}
          />
        ) : found && ranking ? (
          <Options
            plan={found.plan}
            ranking={ranking}
            basis={basis}
            credit={city.attribution}
            onOpen={onOpen}
          />
        ) : asked ? (
          !problem && <p class="busy">Finding routes…</p>
        ) : held.trip ? (
          <Feedback
            trip={held.trip}
            onShow={() => onOpen(held.trip!.chosen)}
            onAnswer={(chosen) => answer(held.trip!, chosen)}
          />
        ) : (
          <div class="prompt">
            <h2>{origin ? "Where are you going?" : "Where do you start?"}</h2>
            <p class="quiet">Search above, or tap the map.</p>
            {!timetabled && city.first_day && city.last_day && (
              <p class="quiet">
                The timetables run from {day(city.first_day)} to {day(city.last_day)}, so a day within them is
                set.
              </p>
            )}
          </div>
        )}
      </section>
    </main>
  );
}
