"""A file asks for as many frames at a time as the server answers soon, and for fewer beside a camera."""

import pytest

from boxcar.sources.coded import courier
from boxcar.transport.decoders import PacketRoute
from support.coded import looping_cameras, patches

AT_ONCE, FOR_EVER = 1e-9, 1e9
FRAMES = 120


@pytest.fixture
def clip(tmp_path):
    return patches(tmp_path / "clip.mp4", FRAMES, settings="keyint=250:bframes=0:scenecut=0")


@pytest.fixture
def sizes(monkeypatch):
    """Of the parcels that each decoder has been sent, by its token."""
    sizes, ship = {}, PacketRoute.ship

    def note(route, place, parcels, *rest):
        for parcel in parcels:
            sizes.setdefault(parcel.token, []).append(len(parcel.packets))
        return ship(route, place, parcels, *rest)

    monkeypatch.setattr(PacketRoute, "ship", note)
    return sizes


@pytest.mark.parametrize(("aim_s", "largest"), [(AT_ONCE, 1), (FOR_EVER, 32)])
def test_parcels_shrink_for_a_slow_server_and_grow_for_a_fast_one(
    client, clip, sizes, monkeypatch, aim_s, largest
):
    monkeypatch.setattr(courier, "FILE_TRIP_S", aim_s)
    assert [result.frame for result in client.stream(clip)] == list(range(FRAMES))
    ((first, *later),) = sizes.values()
    assert first <= 4 and max(later) == largest


def test_they_have_less_time_beside_a_camera(client, clip, sizes, monkeypatch):
    monkeypatch.setattr(courier, "FILE_TRIP_S", FOR_EVER)
    monkeypatch.setattr(courier, "TRIP_BESIDE_CAMERAS_S", AT_ONCE)
    with looping_cameras() as url, client.stream({"camera": f"{url}/0"}) as stream:
        next(stream)
        stream.add("file", clip)
        next(result for result in stream if (result.source, result.frame) == ("file", FRAMES - 1))
    _of_camera, (_first, *later) = sizes.values()
    assert max(later) == 1
