"""timm's own loader with DeiT's arguments, reading local files."""

from bench import machine, pagecache
from bench.baselines import task
from bench.data import Dataset
from bench.meter import Run, Window, measure
from bench.process import in_fresh_process

EPOCH = 200_000  # samples, so that the workers never drain and restart


def local(dataset: Dataset, window: Window, repeats: int) -> Run:
    pagecache.warm(dataset)
    env = {"GLOO_SOCKET_IFNAME": "lo"}
    return in_fresh_process(_train, dataset, window, repeats, env=env)


def _train(dataset: Dataset, window: Window, repeats: int) -> Run:
    import timm.data
    import torch
    import torch.distributed as dist
    from torchvision import datasets

    torch.set_num_threads(1)  # a team of threads would spin on the workers' cores
    if repeats > 1:  # only its distributed sampler repeats
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    folder = datasets.ImageFolder(dataset.path)
    folder.samples *= EPOCH // len(folder) + 1
    mix = timm.data.FastCollateMixup(
        task.MIXUP, task.CUTMIX, label_smoothing=task.SMOOTHING, num_classes=task.CLASSES
    )
    workers = machine.cores()
    loader = timm.data.create_loader(
        folder,
        (3, task.SIZE, task.SIZE),
        task.BATCH,
        is_training=True,
        interpolation="bicubic",
        auto_augment=task.TIMM_POLICY,
        re_prob=task.ERASING,
        re_mode="pixel",
        num_aug_repeats=repeats if repeats > 1 else 0,
        distributed=repeats > 1,
        num_workers=workers,
        use_prefetcher=True,  # so that the workers mix and send uint8, which is faster
        collate_fn=mix,
        device=torch.device("cpu"),
    )
    batches = (len(images) for images, _ in loader)
    return measure(batches, dataset.sample_bytes, window, stride=workers)
