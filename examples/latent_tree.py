"""A small parser that never sees a tree: it learns from a teacher's whole distribution over trees, by KL."""

import torch

import plait

torch.manual_seed(0)
kinds, length = 6, 8
affinity = 3 * torch.randn(kinds + 1, kinds + 1)  # the teacher's score for each kind of head and dependent
distance = (torch.arange(length + 1)[:, None] - torch.arange(length + 1)).abs()


def sentences(count):
    return torch.nn.functional.pad(torch.randint(1, kinds + 1, (count, length)), (1, 0))  # kind 0 is the root


def teacher(words):
    return plait.DependencyTree(affinity[words[:, :, None], words[:, None]] - 0.7 * distance, projective=True)


heads, dependents = (torch.nn.Embedding(kinds + 1, 8) for _ in range(2))
lengths = torch.zeros(length + 1, requires_grad=True)


def student(words):
    return plait.DependencyTree(heads(words) @ dependents(words).mT + lengths[distance], projective=True)


optimizer = torch.optim.Adam([heads.weight, dependents.weight, lengths], lr=0.1)
for _ in range(300):
    words = sentences(32)
    optimizer.zero_grad()
    teacher(words).kl(student(words)).mean().backward()
    optimizer.step()

words = sentences(200)
p, q = teacher(words), student(words)
accuracy = 1 - (p.marginals - q.marginals).abs().sum().item() / (2 * words[:, 1:].numel())
print(f"KL is {p.kl(q).mean():.3f} nats a sentence, and the two share {accuracy:.1%} of their mass on heads")
