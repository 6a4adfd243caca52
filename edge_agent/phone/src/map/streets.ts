// Draws the city's one map file into tiles, on the phone. No server learns where the traveller looks.

import L from "leaflet";
import type { BaseMap } from "../service";
import { decodeLine } from "./polyline";

const TILE = 256;
const CRS = L.CRS.EPSG3857;

type Shape = { rings: Float64Array[]; box: L.Bounds }; // in the pixels of zoom 0
type Pen = { colour: string; width?: number; edge?: string; fromZoom?: number; dashes?: number[] }; // no width: fill

// From the bottom up. Widths are in pixels at zoom 15.
const ROADS: Record<string, Pen> = {
  footway: { colour: "#c9c2b4", width: 0.8, fromZoom: 16, dashes: [3, 2] },
  steps: { colour: "#c9c2b4", width: 1.5, fromZoom: 16, dashes: [1, 1] },
  track: { colour: "#d3cbb9", width: 1, fromZoom: 15 },
  service: { colour: "#ffffff", width: 1.4, fromZoom: 15 },
  residential: { colour: "#ffffff", width: 3, edge: "#dcd9d0", fromZoom: 11 },
  cycleway: { colour: "#9cc7ac", width: 1, fromZoom: 15 },
  tertiary: { colour: "#ffffff", width: 4.5, edge: "#d2cec3" },
  secondary: { colour: "#fdf6dc", width: 5.5, edge: "#d9cfa8" },
  primary: { colour: "#fce9b6", width: 6, edge: "#dcc184" },
  trunk: { colour: "#f8d9a0", width: 7, edge: "#d8b273" },
  motorway: { colour: "#f5c992", width: 8, edge: "#d2a367" },
};

export class Streets extends L.GridLayer {
  private readonly layers: [Pen, Shape[]][];

  constructor(map: BaseMap) {
    super({ tileSize: TILE, updateWhenZooming: false });
    const lines = (encoded: string[] = []) => encoded.map((line) => shapeOf([line]));
    this.layers = [
      [{ colour: "#d3e6c8" }, map.parks.map(shapeOf)],
      [{ colour: "#b4d5e6" }, map.water.map(shapeOf)],
      [{ colour: "#b4d5e6", width: 3 }, lines(map.rivers)],
      ...Object.entries(ROADS).map(([kind, pen]): [Pen, Shape[]] => [pen, lines(map.roads[kind])]),
      [{ colour: "#9a9a9a", width: 1.5, dashes: [6, 3] }, lines(map.rail)],
    ];
  }

  protected createTile({ x, y, z }: L.Coords): HTMLElement {
    const [canvas, scale, sharpness] = [
      document.createElement("canvas"),
      2 ** z,
      Math.min(devicePixelRatio, 2),
    ];
    canvas.width = canvas.height = TILE * sharpness;
    const ink = canvas.getContext("2d")!;
    ink.scale(sharpness, sharpness);
    ink.lineJoin = "round";
    const seen = L.bounds(
      [(x * TILE) / scale, (y * TILE) / scale],
      [((x + 1) * TILE) / scale, ((y + 1) * TILE) / scale],
    ).pad(0.1);
    const traced = this.layers.flatMap(([pen, shapes]) => {
      if (z < (pen.fromZoom ?? 0)) return [];
      const path = new Path2D();
      for (const { rings } of shapes.filter(({ box }) => box.isValid() && seen.intersects(box)))
        for (const ring of rings)
          for (let at = 0; at < ring.length; at += 2)
            path[at ? "lineTo" : "moveTo"](ring[at] * scale - x * TILE, ring[at + 1] * scale - y * TILE);
      return [{ pen, path, width: (pen.width ?? 0) * 1.55 ** (z - 15) }];
    });
    const stroke = (path: Path2D, colour: string, width: number, dashes: number[] = []) => {
      Object.assign(ink, {
        strokeStyle: colour,
        lineWidth: width,
        lineCap: dashes.length ? "butt" : "round",
      });
      ink.setLineDash(dashes);
      ink.stroke(path);
    };
    for (const { pen, path, width } of traced) {
      ink.fillStyle = pen.colour;
      if (!width) ink.fill(path, "evenodd");
      else if (pen.edge && width > 1.5) stroke(path, pen.edge, width + 1.2);
    }
    for (const { pen, path, width } of traced) if (width) stroke(path, pen.colour, width, pen.dashes);
    return canvas;
  }
}

function shapeOf(encoded: string[]): Shape {
  const rings = encoded.map((line) => decodeLine(line).map((point) => CRS.latLngToPoint(L.latLng(point), 0)));
  return {
    rings: rings.map((ring) => new Float64Array(ring.flatMap(({ x, y }) => [x, y]))),
    box: L.bounds(rings.flat()),
  };
}
