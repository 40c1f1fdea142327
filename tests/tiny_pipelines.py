"""Latent text-to-image pipelines in diffusers' own format, small enough to train in seconds."""

import string

import diffusers
import torch
import torch.nn.functional as F
import transformers
from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker

SCHEDULE = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
TEXT_WIDTH, LONGEST_PROMPT = 16, 24  # One token is one letter.
TINY_CLIP = {"intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2}


def tokenizer():
    letters = string.ascii_lowercase + string.digits
    tokens = ["<|startoftext|>", "<|endoftext|>", *letters, *(f"{x}</w>" for x in letters)]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    return transformers.CLIPTokenizer(vocabulary, [], model_max_length=LONGEST_PROMPT)


def text_encoder(kind=transformers.CLIPTextModel):
    sizes = {"vocab_size": 80, "hidden_size": TEXT_WIDTH, "projection_dim": TEXT_WIDTH}
    config = transformers.CLIPTextConfig(**sizes, **TINY_CLIP, bos_token_id=0, eos_token_id=1)
    encoder = kind(config)
    for name, weight in encoder.named_parameters():
        if "token_embedding" in name:  # Or an untrained encoder would mostly tell positions.
            torch.nn.init.normal_(weight)
    return encoder


def vae(width=8, **more):
    """It halves the side."""
    return diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        block_out_channels=(width, width),
        norm_num_groups=1,
        mid_block_add_attention=False,
        **more,
    )


def unet(side, width=16, text_width=TEXT_WIDTH, **more):
    return diffusers.UNet2DConditionModel(
        sample_size=side // 2,
        down_block_types=("CrossAttnDownBlock2D",),
        up_block_types=("UpBlock2D",),
        mid_block_type=None,
        block_out_channels=(width,),
        layers_per_block=1,
        norm_num_groups=1,
        attention_head_dim=2,
        cross_attention_dim=text_width,
        **more,
    )


def stable_diffusion(side=8, width=16, prediction="epsilon"):
    """With the scheduler of Stable Diffusion 1.5."""
    scheduler = diffusers.PNDMScheduler(
        **SCHEDULE, skip_prk_steps=True, steps_offset=1, prediction_type=prediction
    )
    parts = vae(width), text_encoder(), tokenizer(), unet(side, width), scheduler
    return diffusers.StableDiffusionPipeline(*parts, None, None, requires_safety_checker=False)


def xl():
    added = {"addition_embed_type": "text_time", "addition_time_embed_dim": 4}
    added["projection_class_embeddings_input_dim"] = 6 * 4 + TEXT_WIDTH
    return diffusers.StableDiffusionXLPipeline(
        vae(),
        text_encoder(),
        text_encoder(transformers.CLIPTextModelWithProjection),
        tokenizer(),
        tokenizer(),
        unet(8, text_width=2 * TEXT_WIDTH, **added),
        diffusers.EulerDiscreteScheduler(**SCHEDULE),
    )


def sd3():
    transformer = diffusers.SD3Transformer2DModel(
        sample_size=4,
        in_channels=4,
        out_channels=4,
        num_layers=2,
        attention_head_dim=8,
        num_attention_heads=2,
        caption_projection_dim=16,
        joint_attention_dim=2 * TEXT_WIDTH,
        pooled_projection_dim=2 * TEXT_WIDTH,
    )
    first, second = (text_encoder(transformers.CLIPTextModelWithProjection) for _ in range(2))
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0)
    text = first, tokenizer(), second, tokenizer(), None, None
    return diffusers.StableDiffusion3Pipeline(transformer, scheduler, vae(shift_factor=0.06), *text)


def flux():
    transformer = diffusers.FluxTransformer2DModel(
        in_channels=16,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=8,
        num_attention_heads=2,
        joint_attention_dim=TEXT_WIDTH,
        pooled_projection_dim=TEXT_WIDTH,
        guidance_embeds=True,
        axes_dims_rope=(2, 2, 4),
    )
    sizes = {"d_model": TEXT_WIDTH, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 1}
    t5 = transformers.T5EncoderModel(transformers.T5Config(vocab_size=80, **sizes))
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    text = text_encoder(), tokenizer(), t5, tokenizer()
    return diffusers.FluxPipeline(scheduler, vae(shift_factor=0.11), *text, transformer)


def add_safety_checker(pipeline, threshold):
    """The real class, untrained. It blanks images whose cosine to a concept passes `threshold`."""
    vision = {"hidden_size": 8, "image_size": 8, "patch_size": 4, **TINY_CLIP}
    checker = StableDiffusionSafetyChecker(
        transformers.CLIPConfig(vision_config=vision, projection_dim=4)
    )
    checker.concept_embeds_weights.fill_(threshold)
    extractor = transformers.CLIPImageProcessor(size={"shortest_edge": 8}, crop_size=8)
    pipeline.register_modules(safety_checker=checker.eval(), feature_extractor=extractor)


def _descend(network, loss, steps, lr):
    optimizer = torch.optim.Adam(network.parameters(), lr, betas=(0.9, 0.95), fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = lr * min(1, 2 * (1 - step / steps))
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


def pretrained(images, labels, prompts, vae_steps, steps, width=16, batch=32, lr=5e-3):
    """Stable Diffusion's recipe on (N, 3, H, W) images in -1..1, with one prompt for each class."""
    torch.manual_seed(0)
    pipeline = stable_diffusion(images.shape[2], width, "v_prediction")
    autoencoder, schedule = pipeline.vae, diffusers.DDPMScheduler(**SCHEDULE)

    # Left to find a code of its own, so brief a fit often loses a colour.
    patches = F.pixel_unshuffle(images, 2).movedim(1, 3)
    patches = patches - patches.mean((0, 1, 2))
    codes = (patches @ torch.linalg.svd(patches.flatten(0, 2), False).Vh[:4].T).movedim(3, 1)

    def reconstruction():
        rows = torch.randint(len(images), (batch // 2,))
        posterior = autoencoder.encode(images[rows]).latent_dist
        encoding = F.mse_loss(posterior.mode(), codes[rows])
        decoding = F.mse_loss(autoencoder.decode(codes[rows]).sample, images[rows])
        return encoding + decoding + 0.01 * (posterior.logvar + 8).square().mean()

    _descend(autoencoder, reconstruction, vae_steps, lr)
    with torch.no_grad():
        latents = autoencoder.encode(images).latent_dist.mode()
        text = pipeline.encode_prompt([*prompts, ""], "cpu", 1, False)[0]
    autoencoder.register_to_config(scaling_factor=1 / latents.std().item())
    latents /= latents.std()

    def denoising():
        rows, levels = torch.randint(len(images), (batch,)), torch.randint(1000, (batch,))
        told = labels[rows].where(torch.rand(batch) > 0.1, -1)  # Guidance needs the empty prompt.
        noise = torch.randn_like(clean := latents[rows])
        predicted = pipeline.unet(schedule.add_noise(clean, noise, levels), levels, text[told])
        return F.mse_loss(predicted.sample, schedule.get_velocity(clean, noise, levels))

    _descend(pipeline.unet, denoising, steps, lr)
    return pipeline
