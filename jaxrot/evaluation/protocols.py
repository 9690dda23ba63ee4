"""What each benchmark counts as a true positive."""

from dataclasses import dataclass

from data_pipeline.errors import InputError

IOU_THRESHOLDS = tuple(round(0.5 + 0.05 * k, 2) for k in range(10))


@dataclass(frozen=True)
class Protocol:
    """A benchmark's scoring rules."""

    name: str
    ignores_difficult: bool  # a difficult object is neither missed nor, when found, a true or a false positive
    strict: bool  # a match needs an IoU above the threshold, not merely equal to it

    def describe(self) -> str:
        """The rules in a few words, to stand beside a figure."""
        difficult = "ignored" if self.ignores_difficult else "counted"
        return f"whole scenes, IoU {'>' if self.strict else '>='} threshold, difficult objects {difficult}"


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("dota-v1.0", ignores_difficult=True, strict=True),
        Protocol("dota-v1.5", ignores_difficult=False, strict=True),
        Protocol("dota-v2.0", ignores_difficult=True, strict=True),
        Protocol("hrsc2016", ignores_difficult=False, strict=False),  # as MMRotate scores it
        Protocol("hrsc2016-redet", ignores_difficult=True, strict=True),  # as ReDet's own script does
    )
}


def find_protocol(name: str) -> Protocol:
    """The protocol of that name."""
    if name not in PROTOCOLS:
        raise InputError(f"There is no protocol {name!r}. Use one of {', '.join(PROTOCOLS)}.")
    return PROTOCOLS[name]
