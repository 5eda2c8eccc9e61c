"""Losses. The usual ones become our loss ops, from which `train --eval` takes its metrics."""

from shardwright.torch import formulas as f
from shardwright.torch import layout
from shardwright.torch.graph import Value, is_plain
from shardwright.torch.ops.table import Call, converts

_NONE, _MEAN, _SUM = range(3)


def _reduced(losses: Value, reduction: int) -> Value:
    if reduction == _NONE:
        return losses
    return f.reduce("reduce_mean" if reduction == _MEAN else "reduce_sum", losses, range(losses.rank))


def _suits_loss_op(x: Value, reduction: int) -> bool:
    return reduction != _NONE and x.batch_axes == [0] and all(map(is_plain, x.shape))


def _loss_op(op: str, x: Value, labels: Value, weight: Value | None, reduction: int) -> Value:
    inputs = [x, labels, *([] if weight is None else [layout.broadcast(weight, x.shape)])]
    mean = x.graph.add(op, inputs, (), "float32")
    return mean if reduction == _MEAN else f.mul(mean, f.count_over(x, range(x.rank)))


@converts("binary_cross_entropy_with_logits")
def bce_with_logits(
    _: Call, x: Value, labels: Value, weight: Value | None = None, of_positives: Value | None = None, reduction: int = 1
) -> Value:
    # A model file refuses logits that come from a sigmoid, which is mostly a slip. Here it is what the module does.
    source = x.node.inputs[0].node if x.node.op == "reshape" else x.node
    if _suits_loss_op(x, reduction) and of_positives is None and source.op != "sigmoid":
        return _loss_op("bce_with_logits", x, labels, weight, reduction)
    positive = f.mul(f.unary("softplus", f.same_type("negative", x)), labels)
    positive = positive if of_positives is None else f.mul(positive, of_positives)
    losses = f.add(positive, f.mul(f.unary("softplus", x), f.sub(1.0, labels)))
    return _reduced(losses if weight is None else f.mul(losses, weight), reduction)


def _cut_off_log(x: Value) -> Value:
    is_zero = f.binary("less_equal", x, 0.0)
    return f.select(is_zero, -100.0, f.unary("log", f.select(is_zero, 1.0, x)))


@converts("binary_cross_entropy")
def bce(_: Call, x: Value, labels: Value, weight: Value | None = None, reduction: int = 1) -> Value:
    if _suits_loss_op(x, reduction):
        return _loss_op("bce", x, labels, weight, reduction)
    negative = f.mul(_cut_off_log(f.sub(1.0, x)), f.sub(labels, 1.0))
    losses = f.sub(negative, f.mul(_cut_off_log(x), labels))
    return _reduced(losses if weight is None else f.mul(losses, weight), reduction)


@converts("mse_loss")
def mse(_: Call, x: Value, targets: Value, reduction: int = 1) -> Value:
    if _suits_loss_op(x, reduction) and x.shape == targets.shape:
        return _loss_op("mse", x, targets, None, reduction)
    error = f.sub(x, targets)
    return _reduced(f.mul(error, error), reduction)


def _classes_last(x: Value) -> Value:
    return layout.move_axis(x, min(1, x.rank - 1), -1)


def _nll(logs: Value, labels: Value, weight: Value | None, reduction: int, ignored: int, smoothing: float) -> Value:
    is_real = f.binary("not_equal", labels, ignored)
    classes = f.select(is_real, labels, 0)
    shares = f.cast(is_real, "float32") if weight is None else f.select(is_real, f.take(weight, classes, 0), 0.0)
    own = layout.squeeze(f.take_along(logs, layout.unsqueeze(classes, -1), -1), -1)
    gains = f.mul(f.mul(own, shares), 1 - smoothing)
    if smoothing:
        spread = f.reduce("reduce_mean", logs if weight is None else f.mul(logs, weight), [-1])
        gains = f.add(gains, f.mul(spread, smoothing))
    losses = f.select(is_real, f.same_type("negative", gains), 0.0)
    if reduction != _MEAN:
        return _reduced(losses, reduction)
    return f.div(_reduced(losses, _SUM), _reduced(shares, _SUM))


@converts("nll_loss", "nll_loss_nd", "nll_loss2d")
def nll_loss(
    _: Call, logs: Value, labels: Value, weight: Value | None = None, reduction: int = 1, ignored: int = -100
) -> Value:
    return _nll(_classes_last(logs), labels, weight, reduction, ignored, 0)


@converts("cross_entropy_loss")
def cross_entropy(
    _: Call,
    given: Value,
    labels: Value,
    weight: Value | None = None,
    reduction: int = 1,
    ignored: int = -100,
    smoothing: float = 0,
) -> Value:
    x = _classes_last(given)
    logs = f.softmax(x, -1, "log_softmax")
    if labels.dtype == "float32":
        even = f.div(f.number(x.graph, smoothing), f.count_over(x, [x.rank - 1])) if smoothing else 0.0
        gains = f.mul(logs, f.add(f.mul(_classes_last(labels), 1 - smoothing), even))
        gains = f.reduce("reduce_sum", gains if weight is None else f.mul(gains, weight), [-1])
        return _reduced(f.same_type("negative", gains), reduction)
    if not _suits_loss_op(x, reduction) or weight is not None or smoothing or x.shape[-1] == 1:
        return _nll(logs, labels, weight, reduction, ignored, smoothing)
    is_real = f.binary("not_equal", labels, ignored)
    classes = labels if ignored == -1 else f.select(is_real, labels, -1)
    mean = x.graph.add("softmax_cross_entropy", [x, classes], (), "float32")
    if reduction == _SUM:
        return f.mul(mean, f.count_over(labels, range(labels.rank)))
    return f.div(mean, _reduced(f.cast(is_real, "float32"), _MEAN))
