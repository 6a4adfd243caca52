"""Made-up check-ins with a known answer: towns far apart, each with two circles of people who share their places."""

import numpy as np

TOWNS = ((52.5, 13.4), (52.5, 13.8), (52.8, 13.4))
PLACES = 200  # in each town
FAVOURITES = 30  # of a circle


def write_places(path):
    rng = np.random.default_rng(0)
    points = np.repeat(TOWNS, PLACES, axis=0) + rng.normal(0, 0.01, (len(TOWNS) * PLACES, 2))
    rows = [f"p{n},{lat:.6f},{lon:.6f},{('Park', 'Cafe')[n % 2]}\n" for n, (lat, lon) in enumerate(points)]
    path.write_text("place,lat,lon,category\n" + "".join(rows))
    return points


def town_of(person):
    return person % len(TOWNS)


def favourites(person):
    return town_of(person) * PLACES + FAVOURITES * (person // len(TOWNS) % 2) + np.arange(FAVOURITES)


def write_checkins(path, people, visits=20):
    rows = [
        f"u{person},p{place},2024-03-{day + 1:02}T12:34:56\n"
        for person in people
        for day, place in enumerate(np.random.default_rng(person).permutation(favourites(person))[:visits])
    ]
    path.write_text("user,place,time\n" + "".join(rows))


def write_folder(folder, people=60):
    write_places(folder / "places.csv")
    write_checkins(folder / "checkins.csv", range(people))
    return folder
