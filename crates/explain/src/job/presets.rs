//! What the names of openpi's own configs stand for, in the words that a `TrainConfig` uses.

const LIBERO: &str = "data=LiberoConfig(repo_id='physical-intelligence/libero', extra_delta_transform=True)";
const PEN: &str = "data=AlohaConfig(repo_id='physical-intelligence/aloha_pen_uncap_diverse', default_prompt='uncap the pen', \
    cam_high='observation.images.cam_high', cam_left_wrist='observation.images.cam_left_wrist', \
    cam_right_wrist='observation.images.cam_right_wrist'), num_train_steps=20000";
const DROID: &str = "data=RLDSConfig(), batch_size=256, num_train_steps=100000, peak_lr=5e-5, decay_lr=5e-5";
const FAST_LIBERO: &str = "action_dim=7, action_horizon=10, max_token_len=180";
const BACKBONE: &str = "paligemma_variant='lora'";
const BOTH: &str = "paligemma_variant='lora', action_expert_variant='lora'";

pub(super) fn preset(name: &str) -> Option<String> {
    Some(match name {
        "pi0_aloha" | "pi0_aloha_towel" | "pi0_aloha_tupperware" => "model=Pi0Config(), data=AlohaConfig()".to_owned(),
        "pi05_aloha" => "model=Pi0Config(pi05=True), data=AlohaConfig()".to_owned(),
        "pi0_aloha_pen_uncap" => format!("model=Pi0Config(), {PEN}"),
        "pi05_aloha_pen_uncap" => format!("model=Pi0Config(pi05=True), batch_size=64, {PEN}"),
        "pi0_aloha_sim" => "model=Pi0Config(), num_train_steps=20000, data=AlohaConfig(default_prompt='Transfer cube', \
            repo_id='lerobot/aloha_sim_transfer_cube_human', use_delta_joint_actions=False)"
            .to_owned(),
        "pi0_droid" => "model=Pi0Config(action_horizon=10)".to_owned(),
        "pi0_fast_droid" => "model=Pi0FASTConfig(action_dim=8, action_horizon=10)".to_owned(),
        "pi05_droid" => "model=Pi0Config(pi05=True, action_horizon=15)".to_owned(),
        "pi05_droid_finetune" => "model=Pi0Config(pi05=True, action_horizon=16), num_train_steps=20000".to_owned(),
        "pi05_full_droid_finetune" => format!("model=Pi0Config(pi05=True, action_horizon=16), {DROID}"),
        "pi0_fast_full_droid_finetune" => {
            format!("model=Pi0FASTConfig(action_dim=8, action_horizon=16, max_token_len=180), {DROID}")
        }
        "pi0_libero" => format!("model=Pi0Config(), {LIBERO}"),
        "pi0_fast_libero" => format!("model=Pi0FASTConfig({FAST_LIBERO}), {LIBERO}"),
        "pi0_libero_low_mem_finetune" => {
            format!("model=Pi0Config({BOTH}), freeze_filter=get_freeze_filter({BOTH}), ema_decay=None, {LIBERO}")
        }
        "pi0_fast_libero_low_mem_finetune" => format!(
            "model=Pi0FASTConfig({FAST_LIBERO}, {BACKBONE}), freeze_filter=get_freeze_filter({BACKBONE}), \
             ema_decay=None, {LIBERO}"
        ),
        "pi05_libero" => "model=Pi0Config(pi05=True, action_horizon=10, discrete_state_input=False), batch_size=256, \
            data=LiberoConfig(repo_id='physical-intelligence/libero'), warmup_steps=10000, peak_lr=5e-5, decay_lr=5e-5, \
            ema_decay=0.999"
            .to_owned(),
        _ => return None,
    })
}
