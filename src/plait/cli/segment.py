"""`plait segment`."""

from typing import Annotated

from typer import Argument, Option

from plait.cli import options
from plait.cli.display import note
from plait.errors import InputError


def segment(
    image: Annotated[str, Argument(metavar="IMAGE", help="A photograph.", show_default=False)],
    scribbles: Annotated[
        str, Argument(metavar="SCRIBBLES", help="Strokes, one colour a label: on a clear layer, plain paper or a copy.")
    ],
    output: Annotated[str, Argument(metavar="OUT", help="Each pixel in its label's colour.", show_default=False)],
    smoothness: Annotated[float, Option(min=0, help="How strongly pixels that are near and alike agree.")] = 1.0,
    threads: options.Threads = None,
) -> None:
    """Label every pixel of a photograph from a few strokes, with a fully connected CRF."""
    from plait.data.images import Picture, check_writable, read_colours, write_image
    from plait.tasks import segmentation

    options.check_output(output, None, image, scribbles)
    photograph, strokes = read_colours(image), read_colours(scribbles)
    if photograph.shape != strokes.shape:
        sizes = ["{1:,} by {0:,}".format(*image.shape) for image in (strokes, photograph)]
        raise InputError(f"this is {sizes[0]} pixels, but {image} is {sizes[1]}", scribbles)
    check_writable(output, Picture(photograph[..., 0]))
    try:
        given, inks = segmentation.read_strokes(strokes, photograph)
        labels = segmentation.segment(photograph[..., :3], given, smoothness).labels
    except InputError as error:
        raise InputError(str(error), scribbles) from None
    write_image(output, Picture(inks[labels]))
    shares = (f"#{ink.tobytes().hex()} {(labels == label).mean():.0%}" for label, ink in enumerate(inks))
    note(f"saved {output}: {', '.join(shares)}")
