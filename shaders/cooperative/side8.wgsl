// Cooperative matrices of 8 × 8: f16 in, f32 sums. A subgroup holds one between its invocations.

enable f16;
enable wgpu_cooperative_matrix;

const SIDE = 8u;
alias Left = coop_mat8x8<f16, A>;
alias Right = coop_mat8x8<f16, B>;
alias Sum = coop_mat8x8<f32, C>;
