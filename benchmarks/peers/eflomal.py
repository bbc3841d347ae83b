"""The usual ways to merge the links of eflomal's two directions."""

import itertools


def grow_diag_final_and(forward, reverse):
    links, union = forward & reverse, sorted(forward | reverse)

    def free_ends(link):
        return sum(all(other[side] != link[side] for other in links) for side in (0, 1))

    size = -1
    while size < len(links):
        size = len(links)
        for i, k in union:
            if free_ends((i, k)) and links & set(itertools.product((i - 1, i, i + 1), (k - 1, k, k + 1))):
                links.add((i, k))
    for link in [*sorted(forward), *sorted(reverse)]:
        if free_ends(link) == 2:
            links.add(link)
    return links


def symmetrised(*paths):
    """For each way, a lazy stream of Pharaoh lines."""
    sides = [
        [{tuple(map(int, link.split("-"))) for link in line.split()} for line in path.read_text().splitlines()]
        for path in paths
    ]
    for merge in (set.intersection, grow_diag_final_and):
        yield (" ".join(f"{i}-{k}" for i, k in links) for links in map(merge, *sides))
