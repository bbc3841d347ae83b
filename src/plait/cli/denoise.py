"""`plait denoise`."""

from typing import Annotated, Literal

from typer import Argument, Option

import plait
from plait.cli import options
from plait.cli.display import note
from plait.errors import InputError


def denoise(
    source: Annotated[str, Argument(metavar="IN", help="A binary or grey image.", show_default=False)],
    output: Annotated[str, Argument(metavar="OUT", help="Its name decides its format.", show_default=False)],
    method: Literal["bp", "mean-field", "icm"] = "bp",
    noise: Annotated[
        float | None, Option(help="Binary: the chance of a flip. Grey: the standard deviation. By default an estimate.")
    ] = None,
    smoothness: Annotated[float, Option(help="How strongly neighbours agree.")] = 1.0,
    levels: Annotated[int, Option(min=2, max=256, help="The states of a grey pixel.")] = 32,
    uncertainty: Annotated[
        str | None, Option(metavar="IMAGE", help="Also write each pixel's entropy, with white for the most.")
    ] = None,
    threads: options.Threads = None,
) -> None:
    """Restore a noisy image with a Markov random field over its pixels."""
    from plait.data.images import Picture, check_writable, format_of, read_image, write_image

    for path in [output] if uncertainty is None else [output, uncertainty]:
        format_of(path)
        options.check_output(path, None, source)
    if uncertainty is not None:
        options.check_distinct(uncertainty, output)
        if method == "icm":
            raise InputError("ICM has no uncertainty; use --method bp or mean-field")
    picture = read_image(source)
    check_writable(output, picture)
    if uncertainty is not None:
        check_writable(uncertainty, Picture(picture.pixels.astype("uint8")))
    try:
        result = plait.tasks.denoise(picture.pixels, method, noise, smoothness, levels)
    except InputError as error:
        raise InputError(str(error), source) from None
    write_image(output, picture._replace(pixels=result.image))
    if uncertainty is not None and result.uncertainty is not None:
        write_image(uncertainty, Picture((255 * result.uncertainty).round().astype("uint8")))
    note(f"saved {output}; the noise was taken to be {result.noise:.3g}")
