"""The `.npz` layout of PeMS03 to PeMS08 and the `.h5` of METR-LA and PEMS-BAY, without unpickling."""

import io
import zipfile
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.intake import vocabulary
from edge_agent.intake.files import Source, check_size, damaged, need
from edge_agent.intake.numbers import MAX_MAGNITUDE, drop_missing
from edge_agent.intake.readings import Readings, choose_value, side_by_side, tally
from edge_agent.intake.settings import DataSettings
from edge_agent.intake.stamps import Stamps, to_local
from edge_agent.intake.table import listing
from fleet_core.arrays import Floats
from fleet_core.errors import InputError

_TOP_SPEED = 160
_PEMS_CHANNELS = ("flow", "occupancy", "speed")


def load_array(source: Source) -> NDArray[Any]:
    """The array of an `.npy` file, or the one called `data`, or the only one, of an `.npz` file."""
    try:
        array = np.load(io.BytesIO(source.data), allow_pickle=False)
        if not isinstance(array, np.ndarray):
            if "data" not in array and len(array) != 1:
                raise InputError(
                    f"{source.place}: holds the arrays {listing(array.files)}. Save the readings as 'data'"
                )
            array = array["data" if "data" in array else array.files[0]]
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "pickle" in str(error):
            raise InputError(
                f"{source.place}: holds pickled objects, which can run code. Save an array of numbers"
            ) from None
        raise damaged(source.place, error) from None
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub" or not array.size:
        raise InputError(f"{source.place}: holds no numbers. Save an array of numbers")
    return array


def read_arrays(source: Source, settings: DataSettings) -> Readings:
    """(steps, sensors) or (steps, sensors, channels)."""
    array, label, notes = load_array(source), settings.value or "", []
    others = {}
    if array.ndim not in (2, 3):
        raise InputError(f"{source.place}: the array is {array.shape}. Save it as (steps, sensors, channels)")
    if array.ndim == 3:
        channels = array.shape[2]
        if label.isdecimal() and int(label) < channels:
            channel = int(label)
        elif channels in (1, 3):
            channel = choose_value(source.place, _PEMS_CHANNELS, label or "flow") if channels == 3 else 0
        else:
            raise InputError(
                f"{source.place}: has {channels} channels. Set data.value to one of 0 to {channels - 1}"
            )
        if channels == 3:
            label = _PEMS_CHANNELS[channel]
            others = {name: tally(array[:, :, i]) for i, name in enumerate(_PEMS_CHANNELS) if i != channel}
            notes.append(
                f"The channels are taken for PeMS's flow, occupancy and speed; data.value is {label}."
            )
        array = array[:, :, channel]
    sensors = tuple(str(index) for index in range(array.shape[1]))
    values, quantity = _as_readings(array, source, settings), vocabulary.quantity(label)
    return Readings(
        source.place,
        sensors,
        side_by_side(len(sensors)),
        values,
        None,
        quantity,
        wide=True,
        notes=notes,
        others=others,
    )


def read_hdf5(source: Source, settings: DataSettings) -> Readings:
    """A data frame in pandas' fixed layout, read as plain arrays: pandas would unpickle attributes."""
    h5py = need("h5py", source)

    def member(group: Any, name: str) -> Any:
        # Links and external storage could point at any file of this machine.
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise KeyError(name)
        return group[name]

    def array(name: str) -> NDArray[Any]:
        data = member(frame, name)
        if data.external or data.is_virtual or data.dtype.kind not in "fiuS":
            raise KeyError(name)
        check_size(source.place, data.nbytes, len(source.data))
        return np.asarray(data[()])

    try:
        with h5py.File(io.BytesIO(source.data)) as file:
            keys = [key for key in file if settings.sheet in (None, key)]
            if len(keys) != 1:
                raise InputError(
                    f"{source.place}: holds {listing(list(file))}. Set data.sheet to one of them"
                )
            frame = member(file, keys[0])
            blocks = [name.removesuffix("_values") for name in frame if name.endswith("_values")]
            ids = np.concatenate([array(f"{block}_items") for block in blocks]).tolist()
            order = [ids.index(name) for name in array("axis0").tolist()]
            values = np.hstack([array(f"{block}_values") for block in blocks])[:, order]
            ticks, attributes = array("axis1").astype(np.int64), frame["axis1"].attrs
            timed, in_utc = "datetime" in str(attributes.get("kind", "datetime")), "tz" in attributes
            if len(ticks) != len(values) or len(set(order)) != len(order):
                raise KeyError("axis1")
    except OSError as error:
        raise damaged(source.place, error) from None
    except (KeyError, ValueError, TypeError, AttributeError, IndexError):
        raise InputError(
            f"{source.place}: not a table of numbers with a row per time and a column per sensor. "
            "Save it with pandas' to_hdf(format='fixed'), or as CSV"
        ) from None
    notes: list[str] = []
    stamps = None
    if timed and ticks.max(initial=0) > 1e8:
        seconds = ticks // 1000 ** int(np.log10(ticks.max() / 1e8) // 3)
        offsets = np.full(len(seconds), 0.0 if in_utc or settings.clock == "utc" else np.nan)
        stamps = Stamps.certain(to_local(seconds, offsets, settings, source.place, notes)[:, None])
    sensors = tuple(
        ids[i].decode(errors="replace") if isinstance(ids[i], bytes) else str(ids[i]) for i in order
    )
    quantity = vocabulary.quantity(settings.value or keys[0])
    readings = _as_readings(values, source, settings)
    if not (quantity or settings.quantity or (readings > _TOP_SPEED).any()):
        notes.append("The readings are taken for speeds, as in METR-LA. If they are not, set data.quantity.")
        quantity = "speed"
    return Readings(
        source.place, sensors, side_by_side(len(sensors)), readings, stamps, quantity, wide=True, notes=notes
    )


def _as_readings(array: NDArray[Any], source: Source, settings: DataSettings) -> Floats:
    values = drop_missing(array.astype(np.float64), settings)
    if (huge := np.abs(values) > MAX_MAGNITUDE).any():
        step, sensor = np.argwhere(huge)[0]
        raise InputError(
            f"{source.place}, step {step}, sensor {sensor}: {values[step, sensor]} is no reading. Make it NaN"
        )
    return values.astype(np.float32)
