snips: {name: snips, learning_rate: 0.00292, embedding_learning_rate: 0.0113, weight_decay: 0.000796, members: 1, pretrain: false, weight_power: 0.52}
catboost: {name: catboost, depth: 8, learning_rate: 0.0218, max_trees: 3000, patience: 50, weight_power: 0.542, combinations: 1, memory_gb: 6.0}
