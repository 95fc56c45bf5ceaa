import re

import pandas as pd
import pytest

from tfrec_debias import InputError
from tfrec_debias.datasets import load_taobao

MIDNIGHT, DAY = 1494000000, 86_400  # 6 May 2017 in UTC+8
FILES = {
    "raw_sample.csv": f"""user,time_stamp,adgroup_id,pid,nonclk,clk
1,{MIDNIGHT},10,430548_1007,1,0
1,{MIDNIGHT + DAY},11,430539_1007,0,1
2,{MIDNIGHT + 7 * DAY - 1},10,430548_1007,0,1
1,{MIDNIGHT + 7 * DAY},10,430548_1007,1,0
""",
    "ad_feature.csv": "adgroup_id,cate_id,campaign_id,customer,brand,price\n10,1,2,3,4,9.5\n11,1,2,3,NULL,99999999.0\n",
    "user_profile.csv": "userid,cms_segid,cms_group_id,final_gender_code,age_level,pvalue_level,shopping_level,"
    "occupation,new_user_class_level \n1,0,5,2,5,1.0,3,0,3\n",
    "behavior_log.csv": f"""user,time_stamp,btag,cate,brand
1,{MIDNIGHT - 1},pv,1,4
1,{MIDNIGHT},buy,1,4
1,{MIDNIGHT + 7 * DAY},cart,1,4
1,-2145916800,fav,1,4
1,2100000000,fav,1,4
3,{MIDNIGHT},pv,1,4
""",
}


@pytest.fixture
def load(tmp_path):
    def load(changes=(), **options):
        for name, text in {**FILES, **dict(changes)}.items():
            (tmp_path / name).write_text(text)
        return load_taobao(tmp_path, tmp_path / "out", **options)

    return load


def test_days_are_local_and_behaviour_counts_only_the_days_before(load):
    config = load()
    train, test = pd.read_parquet(config.data.train), pd.read_parquet(config.data.test)
    counts = ["beh_pv", "beh_cart", "beh_fav", "beh_buy", "beh_total"]
    assert train[counts].to_numpy().tolist() == [[1, 0, 0, 0, 1], [1, 0, 0, 1, 2], [0, 0, 0, 0, 0]]
    assert test[["user", *counts, "price"]].to_numpy().tolist() == [[1, 1, 0, 0, 1, 2, 9.5]]
    assert train["brand"].isna().tolist() == [False, True, False]
    assert train["new_user_class_level"].isna().tolist() == [False, False, True]
    assert len(pd.read_parquet(load(drop_missing=True).data.train)) == 1


def test_ids_of_any_size_give_the_same_table(load):
    small = pd.read_parquet(load().data.train)
    larger = {name: re.sub(r"(?m)^([123]),", r"900000000000\1,", text) for name, text in FILES.items()}
    large = pd.read_parquet(load(larger).data.train)
    assert large["user"].min() == 9_000_000_000_001
    pd.testing.assert_frame_equal(large.drop(columns="user"), small.drop(columns="user"))


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        ("ad_feature.csv", "10,1,2,3,4,1\n", "holds the adgroup_id 10 twice"),
        ("behavior_log.csv", "1,5,view,1,4\n", "'view' is none of pv"),
        ("raw_sample.csv", f",{MIDNIGHT},10,a,1,0\n", "raw_sample.csv.*'user'.*whole number"),
        ("behavior_log.csv", "0x1,5,pv,1,4\n", "row 7, column 'user': '0x1' is not a whole number"),
        ("raw_sample.csv", "1,5,10,a,1,0\n", "must span 2 to 31 days"),
    ],
)
def test_a_wrong_row_is_named(load, name, row, message):
    with pytest.raises(InputError, match=message):
        load({name: FILES[name] + row})


def test_the_history_holds_the_categories_of_earlier_clicks(load):
    config = load(history=5)
    train, test = pd.read_parquet(config.data.train), pd.read_parquet(config.data.test)
    assert [*train["clicked_cates"], *test["clicked_cates"]] == ["", "", "", "1"]
    assert config.features.sequence == {"clicked_cates": "cate_id"}
