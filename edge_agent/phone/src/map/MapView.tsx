// The map, with the trip's ends and one option's route. All that it shows is also said in words.

import L from "leaflet";
import { useEffect, useRef } from "preact/hooks";
import { type City, type Option, type Point, service } from "../service";
import { colourOf } from "../ui/words";
import { showLabels } from "./labels";
import { decodeLine } from "./polyline";
import { Streets } from "./streets";

interface Props {
  city: City;
  origin: Point | null;
  destination: Point | null;
  option: Option | null;
  onTap(point: Point): void;
}

export function MapView({ city, origin, destination, option, onTap }: Props) {
  const frame = useRef<HTMLDivElement>(null);
  const map = useRef<L.Map | null>(null);
  const latest = useRef({ onTap, fit: () => {} });
  latest.current.onTap = onTap;

  useEffect(() => {
    const [south, west, north, east] = city.bounds;
    const bounds = L.latLngBounds([south, west], [north, east]);
    const options = {
      minZoom: 10,
      maxZoom: 18,
      zoomSnap: 0.5,
      maxBounds: bounds.pad(0.5),
      fadeAnimation: false,
    };
    const view = (map.current = L.map(frame.current!, {
      ...options,
      attributionControl: false,
      zoomControl: false,
    }));
    L.control.zoom({ position: "topright" }).addTo(view);
    view.setView(bounds.getCenter(), 13);
    view.on("click", ({ latlng }) => latest.current.onTap({ lat: latlng.lat, lon: latlng.lng }));
    const watcher = new ResizeObserver(() => {
      view.invalidateSize();
      latest.current.fit();
    });
    watcher.observe(frame.current!);
    service.baseMap().then(
      (base) => {
        if (!map.current) return;
        new Streets(base).addTo(view);
        showLabels(view, base.labels);
      },
      () => {}, // routes still show, on a blank ground
    );
    return () => {
      watcher.disconnect();
      map.current = null;
      view.remove();
    };
  }, []);

  useEffect(() => {
    const drawn = L.featureGroup();
    const legs = (option?.legs ?? []).map((leg) => ({
      leg,
      line: decodeLine(leg.line),
      color: colourOf(leg),
    }));
    for (const { line } of legs)
      L.polyline(line, { color: "#fff", weight: 9, interactive: false }).addTo(drawn);
    for (const { leg, line, color } of legs)
      L.polyline(line, {
        color,
        weight: 5,
        dashArray: leg.mode === "walk" ? "0.1 8" : "",
        interactive: false,
      }).addTo(drawn);
    const dot = ({ lat, lon }: Point, color: string, fillColor: string, radius: number) =>
      L.circleMarker([lat, lon], {
        color,
        fillColor,
        radius,
        weight: 3,
        fillOpacity: 1,
        interactive: false,
      }).addTo(drawn);
    for (const { leg, color } of legs)
      if (leg.route) for (const stop of [leg.origin, leg.destination]) dot(stop, color, "#fff", 4);
    if (origin) dot(origin, "#17242b", "#fff", 7);
    if (destination) dot(destination, "#fff", "#c8372d", 9);
    const view = map.current!;
    drawn.addTo(view);
    latest.current.fit = () => {
      const room = view.getSize().y > 80 && drawn.getLayers().length;
      const margins = { paddingTopLeft: L.point(24, 20), paddingBottomRight: L.point(56, 44) };
      if (room && origin && destination)
        view.fitBounds(drawn.getBounds(), { ...margins, maxZoom: 17, animate: false });
      else if (room) view.panInside(drawn.getBounds().getCenter(), { ...margins, animate: false });
    };
    latest.current.fit();
    return () => void drawn.remove();
  }, [origin, destination, option]);

  return (
    <section class="map" aria-label="Map">
      <div ref={frame} role="group" aria-label="Map of the trip. The arrow keys move it." />
      <p class="credit">{city.attribution.split(";")[0]}</p>
    </section>
  );
}
