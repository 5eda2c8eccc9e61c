"""Small modules of many kinds. Each takes ids [batch, 6] padded with 0, and dense features [batch, 5]."""

import math
from functools import partial

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, rnn
from torch.utils.checkpoint import checkpoint

ROWS, LENGTH, WIDTH = 40, 6, 8
MODULES = {}


def batch(seed, size):
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(1, LENGTH + 1, (size,), generator=generator)
    lengths[0] = LENGTH
    ids = torch.randint(1, ROWS, (size, LENGTH), generator=generator) * (torch.arange(LENGTH) < lengths[:, None])
    label = torch.randint(2, (size,), generator=generator).float()
    return {"ids": ids, "dense": torch.randn(size, 5, generator=generator)}, label


def clicks(output, label):
    return F.binary_cross_entropy_with_logits(output.reshape(label.shape), label)


class Small(nn.Module):
    """`body` is its forward. What that returns goes through `head`, unless there is a `loss` of its own."""

    def __init__(self, body, parts, features):
        super().__init__()
        self.items = nn.Embedding(ROWS, WIDTH, padding_idx=0)
        nn.init.normal_(self.items.weight, std=0.5)
        for name, part in parts.items():
            setattr(self, name, part)
        self.head = nn.Linear(features, 1) if features else nn.Identity()
        self.body = body

    def forward(self, ids, dense):
        return self.head(self.body(self, ids, dense))


def small(features=WIDTH, loss=clicks, **makers):
    def enter(body):
        def make():
            torch.manual_seed(0)
            return Small(body, {name: maker() for name, maker in makers.items()}, features), loss

        MODULES[body.__name__] = make
        return body

    return enter


def learned(*shape):
    return lambda: nn.Parameter(torch.randn(shape) / 2)


@small(features=WIDTH + 7, dense=lambda: nn.Sequential(nn.Linear(5, 7, bias=False), nn.BatchNorm1d(7), nn.PReLU(7)))
def masked_mean(m, ids, dense):
    mask = (ids != 0).unsqueeze(-1)
    return torch.cat([(m.items(ids) * mask).sum(1) / mask.sum(1).clamp(min=1), m.dense(dense)], dim=1)


@small(w=learned(WIDTH, 3, WIDTH), v=learned(5, 3))
def einsums(m, ids, dense):
    x = m.items(ids)
    scores = torch.einsum("bld,dhe,bme->bhlm", x, m.w, x).masked_fill((ids == 0)[:, None, None], -torch.inf)
    mixed = torch.einsum("...lm,...md", scores.softmax(-1), x[:, None])
    return torch.einsum("bhdl,bh->bd", mixed, dense @ m.v).tanh()


def encoder(**options):
    layer = partial(nn.TransformerEncoderLayer, WIDTH, 2, 12, dropout=0, **options)
    return lambda: nn.TransformerEncoder(layer(), 2, enable_nested_tensor=False)


@small(encoder=encoder(batch_first=True), places=lambda: nn.Embedding(9, WIDTH))
def transformer(m, ids, dense):
    x = m.items(ids) + m.places(torch.arange(ids.shape[1]))
    later = torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)
    x = m.encoder(x, mask=later, src_key_padding_mask=ids == 0)
    return x[torch.arange(len(ids)), (ids != 0).sum(1) - 1]


@small(encoder=encoder(norm_first=True, activation="gelu"))
def transformer_with_time_first(m, ids, dense):
    return m.encoder(m.items(ids.T), mask=nn.Transformer.generate_square_subsequent_mask(LENGTH)).mean(0)


@small(features=WIDTH + LENGTH, attention=lambda: nn.MultiheadAttention(WIDTH, 2, batch_first=True, kdim=WIDTH, vdim=4))
def attention_with_weights(m, ids, dense):
    x = m.items(ids)
    result, weights = m.attention(x[:, :1], x, x[..., :4], key_padding_mask=ids == 0)
    return torch.cat([result, weights], -1).squeeze(1)


@small()
def heads_joined_along_the_batch(m, ids, dense):
    x = torch.cat(m.items(ids).split(4, dim=2), dim=0)
    scores = torch.where((ids != 0).repeat(2, 1).unsqueeze(1), torch.bmm(x, x.transpose(1, 2)), -1e9)
    return torch.cat(torch.bmm(scores.softmax(2), x).chunk(2, dim=0), dim=2).amax(1)


@small(features=16, gru=lambda: nn.GRU(WIDTH, 4, num_layers=2, batch_first=True, bidirectional=True))
def gru(m, ids, dense):
    states, last = m.gru(m.items(ids))
    return torch.cat([states.mean(1), last[-1], last[0]], dim=1)


@small(features=5, gru=lambda: nn.GRU(WIDTH, 5), cell=lambda: nn.GRUCell(5, 5), rnn=lambda: nn.RNN(5, 5))
def gru_from_a_state(m, ids, dense):
    states, _ = m.gru(m.items(ids).transpose(0, 1)[:3], dense[None])
    return m.cell(m.rnn(states)[0][-1], dense)


@small(features=12, lstm=lambda: nn.LSTM(WIDTH, 3, batch_first=True, bidirectional=True))
def packed_lstm(m, ids, dense):
    packed = rnn.pack_padded_sequence(m.items(ids), (ids != 0).sum(1), batch_first=True, enforce_sorted=False)
    states, (last, cells) = m.lstm(packed)
    padded, lengths = rnn.pad_packed_sequence(states, batch_first=True, total_length=LENGTH)
    return torch.cat([padded.sum(1) / lengths[:, None], last[1], cells[0]], dim=1)


def next_item(output, label):
    return F.cross_entropy(output, label.long() * 7, ignore_index=0)


@small(features=None, loss=next_item, out=lambda: nn.Linear(WIDTH, WIDTH))
def tied_weights(m, ids, dense):
    x = m.out(m.out(m.items(ids).mean(1)).relu())
    return F.linear(x, m.out.weight.T) @ m.items.weight.T


def two_tasks(output, label):
    both = F.binary_cross_entropy(output["click"], label, reduction="sum") / len(label)
    return (
        both + F.mse_loss(output["more"][0], label) + F.smooth_l1_loss(output["more"][1], label[:, None].expand(-1, 2))
    )


@small(features=None, loss=two_tasks, shared=lambda: nn.Linear(WIDTH, 4))
def several_outputs(m, ids, dense):
    x = m.shared(m.items(ids[:, 0]))
    return {"click": x[:, 0].sigmoid(), "more": (x[:, 1], x[:, 2:])}


def in_batch(output, label):
    logits = output[0] @ output[1].T / 0.5
    labels = torch.arange(len(logits))
    others = logits.masked_fill(torch.eye(len(logits), dtype=torch.bool), -1e9).logsumexp(1)
    return (
        F.cross_entropy(logits, labels)
        + F.cross_entropy(logits.T, labels, label_smoothing=0.1)
        + (others - logits.diag()).mean()
    )


@small(features=None, loss=in_batch, tower=lambda: nn.Linear(5, WIDTH))
def in_batch_negatives(m, ids, dense):
    return F.normalize(m.tower(dense)), F.normalize(m.items(ids[:, 0]), dim=-1)


def at_real_positions(output, label):
    scores, is_real = output
    chosen = scores[is_real]
    return F.binary_cross_entropy_with_logits(chosen, torch.ones_like(chosen)) + chosen.square().sum() / 50


@small(features=None, loss=at_real_positions, score=lambda: nn.Linear(WIDTH, 1))
def rows_chosen_by_a_mask(m, ids, dense):
    scores = torch.zeros(ids.shape)
    scores[ids != 0] = m.score(m.items(ids[ids != 0])).squeeze(1)
    return scores, ids > 5


@small()
def writes_in_place(m, ids, dense):
    x = m.items(ids).clone()
    first = x[:, 0]
    x[:, 1:3] *= 2
    x[..., ::3] = 0.5
    x.transpose(1, 2)[:, :5, 0] += dense
    x[ids == 0] = -1
    x[torch.arange(len(x)), ids[:, 0] % LENGTH] = 0
    x.view(len(x), -1).add_(1).relu_()
    return x.sum(1) + first


@small(features=3 + WIDTH + ROWS + 1)
def sorts_and_scatters(m, ids, dense):
    x = m.items(ids)
    best, where = x[..., 0].topk(3)
    counts = torch.zeros(len(ids), ROWS).scatter_add(1, ids, x[..., 1]).scatter(1, ids[:, :1], 2.0)
    rows = x.gather(1, where[..., None].expand(-1, -1, WIDTH)).max(1).values
    return torch.cat([best * dense.sort(descending=True)[0].cumsum(1)[:, :3], rows, counts, dense.argmin(1, True)], 1)


@small(
    features=6 + 12,
    conv=lambda: nn.Conv1d(WIDTH, 6, 3, padding="same", groups=2),
    image=lambda: nn.Conv2d(1, 2, (2, 3), stride=(2, 1), padding=(0, 1)),
    norm=lambda: nn.BatchNorm2d(2),
)
def convolutions(m, ids, dense):
    x = m.items(ids)
    windows = F.max_pool1d(m.conv(x.transpose(1, 2)), 4, 2).mean(2)
    return torch.cat([windows, F.avg_pool2d(m.norm(m.image(x[:, None]).sigmoid()), (1, 4)).flatten(1)], 1)


@small(features=5 * 14, scale=learned(5), norm=lambda: nn.RMSNorm(5), groups=lambda: nn.GroupNorm(1, 5))
def activations(m, ids, dense):
    x = dense * m.scale
    plain = [
        F.leaky_relu(x),
        F.elu(x),
        F.silu(x),
        F.mish(x),
        F.softplus(x),
        F.hardswish(x),
        F.logsigmoid(x),
        F.relu6(x),
    ]
    return torch.cat(
        [*plain, x.sin() * x.erf(), m.norm(x), m.groups(x), x / x.std(1, keepdim=True), x.round(), x % 0.7], 1
    )


@small(features=WIDTH + 7 + 4, buckets=lambda: nn.Embedding(4, WIDTH), pair=lambda: nn.Bilinear(5, WIDTH, 4))
def computed_ids(m, ids, dense):
    crossed = m.items((ids[:, 0] * 31 + ids[:, 1] // 3) % ROWS)
    bucket = m.buckets(torch.bucketize(dense[:, 0].contiguous(), torch.tensor([-1.0, 0.0, 1.0])))
    return torch.cat([crossed + bucket, F.one_hot(ids[:, 0] % 7, 7), m.pair(dense, crossed)], 1)


@small(
    sums=lambda: nn.EmbeddingBag(ROWS, WIDTH, mode="sum"),
    means=lambda: nn.EmbeddingBag(ROWS, WIDTH, mode="mean", padding_idx=0),
    most=lambda: nn.EmbeddingBag(ROWS, WIDTH, mode="max", padding_idx=0),
)
def padded_bags(m, ids, dense):
    return m.sums(ids[:, :5], per_sample_weights=dense) + m.means(ids) + m.most(ids)


@small(teacher=lambda: nn.Linear(5, WIDTH), frozen=lambda: nn.BatchNorm1d(WIDTH))
def stopped_gradients(m, ids, dense):
    with torch.no_grad():
        taught = m.teacher(dense)
    x = m.items(ids[:, 0])
    fixed = F.batch_norm(x, m.frozen.running_mean, m.frozen.running_var, m.frozen.weight, m.frozen.bias)
    return fixed + (x.sign() - x).detach() * taught + (0.25 if m.training else 0)


def by_the_batchs_size(output, label):
    x, is_real = output
    count, chosen = len(x), x[torch.where(is_real)]
    spread = (x.T @ x / (count - 1) + torch.cov(x.T)).sum() + (x @ x.T).sum() / (count * (count - 1))
    scaled = 0.3 / count * x.sum() + x[:, 0].sum() / math.sqrt(count) / torch.tensor(count) + math.log(count)
    return spread + scaled + chosen.square().sum() / len(chosen)


@small(features=None, loss=by_the_batchs_size)
def numbers_from_sizes(m, ids, dense):
    return m.items(ids[:, 0])[:, :LENGTH], ids > 9


def other_samples(output, label):
    users, items = output
    scores = (users @ items.T).fill_diagonal_(-9)
    negatives = items.roll(1, 0) + items.flip(0) + items[scores.argmax(1)] + items[users[:, 0].argsort()]
    hardest = scores.topk(2, dim=1).values.mean() + users.max(0).values.sum()
    return F.triplet_margin_loss(users, items, negatives) + hardest + torch.cdist(users, items).mean()


@small(features=None, loss=other_samples, tower=lambda: nn.Linear(5, WIDTH))
def negatives_from_other_samples(m, ids, dense):
    return m.tower(dense), m.items(ids[:, 0]) + dense[:, :1]


@small(
    experts=lambda: nn.ModuleList(parametrizations.weight_norm(nn.Linear(WIDTH, WIDTH)) for _ in range(2)),
    bags=lambda: nn.EmbeddingBag(ROWS, WIDTH, mode="mean"),
)
def routed_to_experts(m, ids, dense):
    lengths = (ids > 9).sum(1)
    x = m.bags(ids[ids > 9], lengths.cumsum(0) - lengths)
    shares, best = dense.softmax(1).topk(2)
    result = torch.zeros_like(x)
    for number, expert in enumerate(m.experts):
        rows, slots = torch.where(best == number)
        result.index_add_(0, rows, expert(x[rows]) * shares[rows, slots, None])
    is_high = dense[:, 0] > 1
    return result.masked_scatter(is_high[:, None], x[is_high])


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x, factor):
        context.save_for_backward(x)
        context.factor = factor
        return x

    @staticmethod
    def backward(context, gradient):
        return gradient.neg().masked_fill(context.saved_tensors[0] > 0.5, 0) * context.factor, None


@small(features=None, loss=lambda output, label: clicks(output[0], label), side=lambda: nn.BatchNorm1d(WIDTH))
def behind_autograds_back(m, ids, dense):
    assert ids.max() < ROWS
    if (ids < 0).any() or dense.max().item() > 99:
        raise ValueError(ids.min())
    x = checkpoint(torch.tanh, checkpoint(torch.sin, m.items(ids), use_reentrant=False), use_reentrant=True)
    scores = x.sum(2).masked_fill(ids == 1, torch.finfo(x.dtype).min)
    scores.data.masked_fill_(ids == 0, -torch.inf)
    m.last = pooled = (scores.softmax(1)[..., None] * x).sum(1)
    with torch.no_grad():
        pooled[:, :4].clamp_(-0.2, 0.2)
    return (Reversed.apply(pooled, 3) * pooled.data).sum(1), m.side(pooled)


@small(features=None, loss=lambda output, _: sum(x.float().sin().mean() for x in output), scale=learned(5))
def rarer_ops(m, ids, dense):
    x, ratings = dense * m.scale, ids / 2
    return (
        x.tanh().mul(0.9).acos() + x.atan() + x.tan().tanh() + x.asinh() + x.sinh(),
        x.logcumsumexp(1) + x.cummax(1).values + x.median(1, keepdim=True).values,
        x.scatter_reduce(1, ids[:, :5] % 5, x * 2, "amax")
        + x.scatter_reduce(1, ids[:, :5] % 3, x, "mean", include_self=False),
        F.adaptive_max_pool1d(x, 3) + F.avg_pool1d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        x @ torch.zeros(3, 5).index_add(0, torch.tensor([0, 2, 2, 1, 0]), torch.eye(5).to_sparse() @ m.scale.diag()).T,
        x.masked_select(torch.arange(5) % 2 == 0).view(-1, 3),
        ((ids * 0x1E3779B97F4A7C15) ^ (-ids | 5)) % 11,
        ratings // 0.1 + (ids * 41.0 / 41).long() + torch.log10(10.0 ** (ids % 6)).floor(),
    )
