// Cooperative matrices of 16 × 16: f16 in, f32 sums. A subgroup holds one between its invocations.

enable f16;
enable wgpu_cooperative_matrix;

const SIDE = 16u;
alias Left = coop_mat16x16<f16, A>;
alias Right = coop_mat16x16<f16, B>;
alias Sum = coop_mat16x16<f32, C>;
