"""Names for lists of benchmarks: the papers' training orders and their unseen sets."""

from collections.abc import Iterable

from lreid_jax.data.benchmarks.crl_reid import STEP_COUNTS

MA, SY, DU, MS, CU = "market1501", "cuhk_sysu", "dukemtmc", "msmt17", "cuhk03"

_PUBLISHED = {
    "order1": (MA, SY, DU, MS, CU),
    "order2": (DU, MS, MA, SY, CU),
    "ablation_order": (MA, DU, SY, MS),
    "krkc_order": ("viper", MA, SY, MS),
    "dask_order3": (MS, SY, DU, MA, CU),
    "dask_order4": (DU, MA, CU, MS, SY),
    "dask_order5": (SY, DU, CU, MS, MA),
    "dask_order6": (CU, MS, DU, MA, SY),
    "dask_order7": (MA, MS, DU, SY, CU),
}
# DukeMTMC-reID was withdrawn by its authors, so everything runs without it too.
NO_DUKE = "_no_duke"
CRL_STEPS = {
    f"crl_{steps}step{suffix}_{step}": (f"crl_reid{suffix}", step, steps)
    for suffix in ("", NO_DUKE)
    for steps in STEP_COUNTS
    for step in range(1, steps + 1)
}
ORDERS = {
    **_PUBLISHED,
    **{name + NO_DUKE: tuple(x for x in order if x != DU) for name, order in _PUBLISHED.items()},
    **{
        order: tuple(step for step in CRL_STEPS if step.rpartition("_")[0] == order)
        for order in (step.rpartition("_")[0] for step in CRL_STEPS)
    },
    "lreid_unseen": ("viper", "prid", "grid", "ilids", "cuhk01", "cuhk02", "sensereid"),
}


def expand(names: Iterable[str]) -> list[str]:
    return [data for name in names for data in ORDERS.get(name, (name,))]
