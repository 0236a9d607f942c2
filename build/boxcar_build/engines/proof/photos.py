"""The photos that an engine is proved on."""

from boxcar import InvalidInputError
from boxcar_build.samples import Sample, photos_for, photos_key
from boxcar_server.spec import Spec

_PHOTOS, _MOST_OWN = 6, 4


def proof_photos(spec: Spec) -> list[Sample]:
    """Some of the user's own, and always some built-in ones, since the user's may be few or blank."""
    own = photos_for(spec, most=_MOST_OWN) if own_photos_key(spec) else []
    return own + photos_for(Spec(), most=_PHOTOS - len(own))


def own_photos_key(spec: Spec) -> list[object]:
    """Empty if the spec names none, or they are gone, as on the machine that a repository was copied to."""
    try:
        return photos_key(spec, most=_MOST_OWN) if spec.sample or spec.calibrate else []
    except InvalidInputError:
        return []
