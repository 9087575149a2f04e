"""How a register and its fields are declared."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Field:
    """Bits `lsb` upwards of a 32-bit word. `chosen` marks an encoding that is this project's."""

    name: str
    lsb: int
    width: int
    doc: str
    chosen: bool = False

    @property
    def mask(self) -> int:
        return ((1 << self.width) - 1) << self.lsb

    def extract(self, word: int) -> int:
        return (word & self.mask) >> self.lsb

    def place(self, value: int) -> int:
        if not 0 <= value < 1 << self.width:
            raise ValueError(f"{self.name} = {value} does not fit in {self.width} bits")
        return value << self.lsb


@dataclass(frozen=True)
class Register:
    """A 32-bit register at a byte address, or `count` consecutive ones.

    `ignored` matters in a map that refuses what it does not list: it has the bits that are known
    to change no result.
    """

    name: str
    address: int
    fields: tuple[Field, ...]
    count: int = 1
    reset: int = 0
    ignored: int = 0

    @property
    def listed(self) -> int:
        """The bits that are fields, or ignored."""
        return self.ignored | sum(field.mask for field in self.fields)

    @property
    def addresses(self) -> range:
        return range(self.address, self.address + 4 * self.count, 4)

    def __getitem__(self, name: str) -> Field:
        return {field.name: field for field in self.fields}[name]

    def pack(self, **values: int) -> int:
        return sum(self[name].place(value) for name, value in values.items())

    def unpack(self, word: int) -> dict[str, int]:
        return {field.name: field.extract(word) for field in self.fields}


def register(
    name: str, address: int, *fields: Field, count: int = 1, reset: int = 0, ignored: int = 0
) -> Register:
    return Register(name, address, fields, count, reset, ignored)
