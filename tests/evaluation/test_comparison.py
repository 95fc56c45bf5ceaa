import pytest
from scipy.stats import ttest_rel

from tfrec_debias.evaluation.comparison import Comparison, summarize_seeds

AUCS = {"naive": [0.60, 0.70, 0.80], "ips": [0.61, 0.72, 0.80], "a|<b>": [0.63, 0.741, 0.819]}


def runs(seeds=3):
    return {
        method: [{"rows": 9, "auc": auc, "user_auc": None, "log_loss": auc} for auc in aucs[:seeds]]
        for method, aucs in AUCS.items()
    }


def test_each_method_is_paired_by_seed_with_the_best_baseline_of_each_metric():
    table = summarize_seeds(runs(), ["naive", "ips"])
    ours = table["a|<b>"]
    assert list(ours) == ["auc", "log_loss"]
    assert ours["auc"].p_value == pytest.approx(ttest_rel(AUCS["a|<b>"], AUCS["ips"]).pvalue)
    assert ours["log_loss"].p_value == pytest.approx(ttest_rel(AUCS["a|<b>"], AUCS["naive"]).pvalue)
    assert Comparison([0, 1, 2], {"all": table}, []).to_markdown().splitlines()[2:7] == [
        "| method | AUC | log loss |",
        "| --- | --- | --- |",
        "| naive | 0.7000 ± 0.1000 | 0.7000 ± 0.1000 b |",
        "| ips | 0.7100 ± 0.0954 b | 0.7100 ± 0.0954 |",
        r"| a\|\<b\> | 0.7300 ± 0.0950 \* | 0.7300 ± 0.0950 |",
    ]


def test_one_seed_has_no_spread_and_no_test():
    cell = summarize_seeds(runs(1), ["naive"])["ips"]["auc"]
    assert (cell.text(2), cell.deviation, cell.p_value) == ("0.61", None, None)


@pytest.mark.filterwarnings("error")
def test_equal_differences_are_significant_and_no_difference_is_not_tested():
    aucs = {"naive": [0.5, 0.625], "same": [0.5, 0.625], "ahead": [0.75, 0.875]}
    table = summarize_seeds({method: [{"auc": auc} for auc in each] for method, each in aucs.items()}, ["naive"])
    assert [cells["auc"].p_value for cells in table.values()] == [None, None, 0]
