naive: {name: naive, learning_rate: 0.00956, embedding_learning_rate: 0.03, weight_decay: 0.00329, members: 1, pretrain: true}
esmm: {name: esmm, members: 1, pretrain: false, joint_weight: 1.0}
ips: {name: ips, learning_rate: 0.04, embedding_learning_rate: 0.0224, weight_decay: 4.05e-06, members: 1, pretrain: false, weight_power: 0.832}
dr: {name: dr, learning_rate: 0.00906, embedding_learning_rate: 0.0262, weight_decay: 0.00739, members: 1, pretrain: true, weight_power: 0.946}
akbips: {name: akbips, learning_rate: 0.0496, embedding_learning_rate: 0.0162, weight_decay: 0.0665, members: 1, pretrain: true, balance: 19.1, tolerance: 0.0742, functions: 5, bandwidth: 0.718, kernel: gaussian}
akbdr: {name: akbdr, learning_rate: 0.0126, embedding_learning_rate: 0.0338, weight_decay: 0.000512, members: 1, pretrain: all, balance: 12.3, tolerance: 9.13e-06, functions: 5, bandwidth: 3.92, kernel: gaussian}
dce-dr: {name: dce-dr, learning_rate: 0.0172, embedding_learning_rate: 0.152, weight_decay: 1.35e-06, members: 1, pretrain: true, weight_power: 0.75, experts: 5}
escm2-ips: {name: escm2-ips, learning_rate: 0.0257, embedding_learning_rate: 0.196, weight_decay: 1.54e-05, members: 1, pretrain: true, joint_weight: 3.12, risk_weight: 0.228}
escm2-dr: {name: escm2-dr, learning_rate: 0.0257, embedding_learning_rate: 0.196, weight_decay: 1.6e-05, members: 1, pretrain: true, joint_weight: 3.12, risk_weight: 0.176}
naive, ensembled: {name: naive, learning_rate: 0.00956, embedding_learning_rate: 0.03, weight_decay: 0.00329, members: 6, pretrain: true}
