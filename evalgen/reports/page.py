"""A report: one HTML page that holds its own style and plots, and so opens offline."""

from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from jinja2 import Environment, PackageLoader, StrictUndefined

from evalgen.schema.measures import amount, label
from evalgen.store import write_atomically


def figure(value: float | None, style: str = ".3f") -> str:
    return "n/a" if value is None else format(value, style)


TEMPLATES = Environment(
    loader=PackageLoader("evalgen.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {
    "figure": figure,
    "amount": amount,
    "label": label,
    "per": "{} per {}".format,
    "thousands": "{:,}".format,
    "signed": lambda gain: figure(gain, "+.1%"),
}


@dataclass(frozen=True)
class Report:
    html: str
    plots: dict[str, bytes]
    """PNG files by name."""

    @classmethod
    def render(cls, template: str, plots: dict[str, bytes], **values: object) -> Self:
        images = {name: _address(png) for name, png in plots.items()}
        return cls(TEMPLATES.get_template(template).render(images=images, **values), plots)

    @property
    def markdown(self) -> dict[str, str]:
        """The plots as Dagster shows them."""
        return {name: f"![{name}]({_address(png)})" for name, png in self.plots.items()}

    def write(self, page: Path) -> list[Path]:
        """Write the page, and its plots for those who want them alone. Returns the files."""
        write_atomically(page, self.html)
        folder = page.parent / "plots"
        folder.mkdir(exist_ok=True)
        for outdated in folder.glob(f"{page.stem}-*.png"):
            outdated.unlink()
        files = {folder / f"{page.stem}-{name}.png": png for name, png in self.plots.items()}
        for file, png in files.items():
            file.write_bytes(png)
        return [page, *files]


def _address(png: bytes) -> str:
    return f"data:image/png;base64,{b64encode(png).decode()}"
