"""What a band measures, whatever its sensor calls it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

STORED = "stored numbers"
"""The unit of values that nothing turns into a physical quantity."""


@dataclass(frozen=True)
class Band:
    """What is known of one channel beside its name.

    Attributes
    ----------
    measures : str, optional
        Its part of the spectrum, such as ``"red"``, ``"swir1"`` or ``"thermal"``.
    unit : str, optional
        What its real values are, such as ``"surface reflectance"``.
    flaw : str, optional
        Why it cannot be used: ``"empty"``, or ``"bad"`` if its file marks it so.
    is_colour : bool
        Whether it is a colour of a picture, whose nodata value is a real one unless every colour has it.
    as_stored : tuple of (scale, offset, nodata), optional
        What the file's own tags say, where the product's metadata say more.
    """

    measures: str | None = None
    unit: str | None = None
    flaw: str | None = None
    is_colour: bool = False
    as_stored: tuple[float, float, float | None] | None = None

    @property
    def is_thermal(self) -> bool:
        """Whether it measures heat."""
        return (self.measures or "").startswith("thermal")


def _numbered(names: str, first: int = 1) -> dict[str, str]:
    return {f"b{number}": name for number, name in enumerate(names.split(), first)}


SENSORS = {
    "MSS 1-3": _numbered("green red rededge2 nir", 4) | {"b8": "thermal"},
    "MSS 4-5": _numbered("green red rededge2 nir"),
    "TM": _numbered("blue green red nir swir1 thermal swir2 pan") | {"b6_vcid_1": "thermal", "b6_vcid_2": "thermal_hi"},
    "OLI": _numbered("coastal blue green red nir swir1 swir2 pan cirrus thermal thermal2"),
    "MSI": _numbered("coastal blue green red rededge1 rededge2 rededge3 nir nir09 cirrus swir1 swir2")
    | {"b8a": "nir08"},
}
"""What each band number measures. TM stands for ETM+ too, OLI for TIRS, and MSI is Sentinel-2's."""

LAND = frozenset(("blue", "green", "red", "nir", "swir1", "swir2"))
"""The bands that Sentinel-2 and every Landsat since the fourth have."""

# The least, usual and greatest centre in nanometres that the sensors above give a band of each name.
_WAVELENGTHS = {
    "coastal": (420, 443, 452),
    "blue": (455, 485, 515),
    "green": (520, 560, 590),
    "red": (625, 660, 685),
    "rededge1": (695, 705, 720),
    "rededge2": (725, 740, 755),
    "rededge3": (770, 783, 790),
    "nir": (795, 840, 900),
    "nir09": (930, 945, 960),
    "cirrus": (1360, 1375, 1390),
    "swir1": (1550, 1620, 1750),
    "swir2": (2080, 2200, 2350),
    "thermal": (8000, 10900, 14000),
}
_SYNONYMS = {"swir16": "swir1", "swir22": "swir2", "panchromatic": "pan", "nearinfrared": "nir", "lwir12": "thermal2"}
_COMMON = {name for bands in SENSORS.values() for name in bands.values()}
_HEAT = re.compile(r"(?<![a-z])(thermal|lwir|tirs?|lst|temperature)(?![a-z])")
_NUMBER = re.compile(r"(?:s[rt]_|toa_|bt_)?b(?:and[_ ]?)?0*([0-9]+a?(?:_vcid_[12])?)")


def plain_name(name: str) -> str:
    """Return a channel's name in one spelling: ``b4`` for B04 and SR_B4, ``swir1`` for SWIR16 and SWIR 1."""
    name = name.strip().casefold()
    if number := _NUMBER.fullmatch(name):
        return f"b{number[1]}"
    joined = re.sub("[ _-]", "", name)
    return joined if joined in _COMMON else _SYNONYMS.get(joined, name)


def is_band_number(name: str) -> bool:
    """Whether a name, such as B4, means something else on each sensor."""
    return bool(_NUMBER.fullmatch(name.strip().casefold()))


def measures_by_name(names: Sequence[str], sensor: str | None = None) -> list[str | None]:
    """Return what each band measures, from a name such as ``red``, or from its number if the sensor is known."""
    numbers = SENSORS.get(sensor or _evident_sensor(names) or "", {})
    return [
        numbers.get(name) or (name if name in _COMMON else "thermal" if _HEAT.search(name) else None)
        for name in map(plain_name, names)
    ]


def _evident_sensor(names: Sequence[str]) -> str | None:
    """Return the one sensor that has bands of these names. B1, B2, B3 and so on could be any."""
    written = {name.strip().casefold() for name in names if is_band_number(name)}
    numbers = set(map(plain_name, written))
    if written & {"sr_b6", "st_b10"}:
        return "OLI"
    if written & {"st_b6", "b6_vcid_1", "b6_vcid_2"}:
        return "TM"
    is_counted = numbers == {f"b{number}" for number in range(1, len(numbers) + 1)}
    is_telling = written & {"b8a", "b08", "b12"} or written == {"b02", "b03", "b04"}
    return "MSI" if is_telling and not is_counted and numbers <= set(SENSORS["MSI"]) else None


def measures_by_wavelength(nanometres: Sequence[float | None]) -> list[str | None]:
    """Return what each band measures. Of many narrow bands, only the nearest to each usual centre is named."""
    measures: list[str | None] = [None] * len(nanometres)
    for name, (least, usual, greatest) in _WAVELENGTHS.items():
        near = [(abs(each - usual), at) for at, each in enumerate(nanometres) if each and least <= each <= greatest]
        if near:
            measures[min(near)[1]] = name
    return measures


def positions(measures: Sequence[str | None]) -> dict[str, int]:
    """Return the position of each band that alone measures what it does.

    Sentinel-2's wide and narrow near infrared overlap, and Landsat's is either: one stands in if the other is absent.
    """
    counts = Counter(measures)
    found = {name: at for at, name in enumerate(measures) if name and counts[name] == 1}
    for absent, other in (("nir", "nir08"), ("nir08", "nir")):
        if not counts[absent] and other in found:
            found[absent] = found[other]
    return found
