"""Solutions to lab 10. Run this file, or copy a function into the notebook."""

from lablib.course.pytorch import lesson


def weigh_all(batches, weights):
    """Each tensor that crosses streams gets a wait and a `record_stream`. The CPU waits last."""
    import torch

    main, up, down = torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.Stream()
    weights, results = weights.cuda(), []
    for batch in batches.pin_memory():
        with torch.cuda.stream(up):
            x = batch.to("cuda", non_blocking=True)
        main.wait_stream(up)
        x.record_stream(main)
        torch.cuda._sleep(2_000_000)
        y = x * weights
        down.wait_stream(main)
        y.record_stream(down)
        with torch.cuda.stream(down):
            results.append(y.to("cpu", non_blocking=True))
    down.synchronize()
    return results


def fit(inputs, targets, load):
    """No shape and no branch depends on a value, and the losses come down once, at the end."""
    import torch

    weights = torch.zeros(inputs.shape[-1], device="cuda", requires_grad=True)
    losses = []
    for x, y in zip(inputs.pin_memory(), targets.pin_memory(), strict=True):
        load()
        x, y = x.cuda(non_blocking=True), y.cuda(non_blocking=True)
        torch.cuda._sleep(2_000_000)
        errors = x @ weights - y
        loss = (errors * (y > 0)).square().sum() / (y > 0).sum()
        (gradient,) = torch.autograd.grad(loss, weights)
        gradient /= gradient.norm().clamp(min=1)
        with torch.no_grad():
            weights -= 0.1 * gradient
        losses.append(loss.detach())
    return torch.stack(losses).tolist()


marks = [lesson.three_streams.mark(weigh_all), lesson.no_waits.mark(fit)]
print(*marks, sep="\n\n")
