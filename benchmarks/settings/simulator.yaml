naive: {name: naive, learning_rate: 0.0029, embedding_learning_rate: 0.0112, weight_decay: 0.0649, members: 1, pretrain: true}
ips: {name: ips, learning_rate: 0.0141, embedding_learning_rate: 0.051, weight_decay: 0.0265, members: 1, pretrain: all, weight_power: 0.679}
dr: {name: dr, learning_rate: 0.00456, embedding_learning_rate: 0.0216, weight_decay: 0.000878, members: 1, pretrain: all, weight_power: 0.629}
esmm: {name: esmm, learning_rate: 0.00404, embedding_learning_rate: 0.39, weight_decay: 5.05e-05, members: 1, pretrain: all, joint_weight: 3.86}
escm2-dr: {name: escm2-dr, learning_rate: 0.00238, embedding_learning_rate: 0.253, weight_decay: 0.000539, members: 1, pretrain: all, joint_weight: 1.01, risk_weight: 0.0257}
escm2-dr, ensembled: {name: escm2-dr, learning_rate: 0.00238, embedding_learning_rate: 0.253, weight_decay: 0.000539, members: 6, pretrain: all, joint_weight: 1.01, risk_weight: 0.0257}
