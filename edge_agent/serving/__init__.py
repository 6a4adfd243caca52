"""Forecasts on the device: made from the newest readings, published locally, and scored."""
