# Likes given a click, on KuaiRand-Pure (Gao et al., CIKM 2022; CC BY-SA 4.0).
# Put the publisher's data folder at pipelines/KuaiRand-Pure/data, then:
#   tfrec-debias train pipelines/kuairand.yaml --out runs/kuairand
data:
  train: KuaiRand-Pure/data/log_standard_*_pure.csv*
  join:
    - {table: KuaiRand-Pure/data/user_features_pure.csv, key: user_id}
    - {table: KuaiRand-Pure/data/video_features_basic_pure.csv, key: video_id}
  user: user_id
  item: video_id
  time: time_ms
  time_zone: Asia/Shanghai
  click: is_click
  conversion: is_like
features:
  # Play time, stay times and the other is_* feedback are outcomes, so they are left out.
  categorical: [user_id, video_id, author_id, tab, video_type, upload_type, music_type,
                user_active_degree, is_live_streamer, is_video_author,
                onehot_feat0, onehot_feat1, onehot_feat2, onehot_feat3, onehot_feat4, onehot_feat5,
                onehot_feat6, onehot_feat7, onehot_feat8, onehot_feat9, onehot_feat10, onehot_feat11]
  numeric: [duration_ms, follow_user_num, fans_user_num, friend_user_num, register_days]
  multi_valued: [tag]
  calendar: [hour]
