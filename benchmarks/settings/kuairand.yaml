naive: {name: naive}
esmm: {name: esmm}
ips: {name: ips}
dr: {name: dr}
akbips: {name: akbips}
akbdr: {name: akbdr, learning_rate: 0.0102, embedding_learning_rate: 0.0551, weight_decay: 4.74e-05, members: 1, pretrain: all, balance: 0.359, tolerance: 2.68e-06, functions: 5, bandwidth: 1.2, kernel: gaussian}
dce-dr: {name: dce-dr, learning_rate: 0.0215, embedding_learning_rate: 0.109, weight_decay: 5.14e-06, members: 1, pretrain: true, weight_power: 0.65, experts: 5}
escm2-ips: {name: escm2-ips, learning_rate: 0.0202, embedding_learning_rate: 0.219, weight_decay: 1.74e-06, members: 1, pretrain: true, joint_weight: 3.85, risk_weight: 0.0678}
escm2-dr: {name: escm2-dr, learning_rate: 0.0191, embedding_learning_rate: 0.637, weight_decay: 2.13e-06, members: 1, pretrain: true, joint_weight: 4.64, risk_weight: 0.0433}
akbips, ensembled: {name: akbips, members: 6}
escm2-ips, ensembled: {name: escm2-ips, learning_rate: 0.0202, embedding_learning_rate: 0.219, weight_decay: 1.74e-06, members: 6, pretrain: true, joint_weight: 3.85, risk_weight: 0.0678}
