"""The model providers: their hosts, the variables that hold their keys, and how a key is sent."""

from fnmatch import fnmatchcase

from msgspec import Struct


class Provider(Struct, frozen=True):
    name: str
    """As OpenTelemetry spells it."""
    hosts: tuple[str, ...]
    keys: tuple[str, ...]
    """The environment variables in which its SDKs look for a key, the usual one first."""
    header: str = "Authorization"
    rented: bool = False
    """Anyone can get a host of this pattern, so a file that names one proves nothing."""


OPENAI = Provider("openai", ("api.openai.com", "??.api.openai.com"), ("OPENAI_API_KEY",))
ANTHROPIC = Provider(
    "anthropic", ("api.anthropic.com",), ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), "x-api-key"
)
GEMINI = Provider(
    "gcp.gemini",
    ("generativelanguage.googleapis.com",),
    ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    "x-goog-api-key",
)
VERTEX = Provider(
    "gcp.vertex_ai",
    ("aiplatform.googleapis.com", "*-aiplatform.googleapis.com"),
    ("GOOGLE_ACCESS_TOKEN",),
)
AZURE = Provider(
    "azure.ai.openai",
    ("*.openai.azure.com", "*.cognitiveservices.azure.com", "*.services.ai.azure.com"),
    ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"),
    "api-key",
    rented=True,
)
OLLAMA = Provider("ollama", ("ollama.com",), ("OLLAMA_API_KEY",))
PROVIDERS = (
    *(OPENAI, ANTHROPIC, GEMINI, VERTEX, AZURE, OLLAMA),
    Provider(
        "aws.bedrock",
        ("bedrock-runtime.*.amazonaws.com",),
        ("AWS_BEARER_TOKEN_BEDROCK",),
        rented=True,
    ),
    Provider("cerebras", ("api.cerebras.ai",), ("CEREBRAS_API_KEY",)),
    Provider("cohere", ("api.cohere.com", "api.cohere.ai"), ("CO_API_KEY", "COHERE_API_KEY")),
    Provider("deepseek", ("api.deepseek.com",), ("DEEPSEEK_API_KEY",)),
    Provider("fireworks", ("api.fireworks.ai",), ("FIREWORKS_API_KEY",)),
    Provider("groq", ("api.groq.com",), ("GROQ_API_KEY",)),
    Provider("huggingface", ("router.huggingface.co",), ("HF_TOKEN",)),
    Provider("mistral_ai", ("api.mistral.ai",), ("MISTRAL_API_KEY",)),
    Provider("openrouter", ("openrouter.ai",), ("OPENROUTER_API_KEY",)),
    Provider("perplexity", ("api.perplexity.ai",), ("PERPLEXITY_API_KEY",)),
    Provider("together", ("api.together.xyz", "api.together.ai"), ("TOGETHER_API_KEY",)),
    Provider("x_ai", ("api.x.ai",), ("XAI_API_KEY",)),
)
_BY_FAMILY = {
    "anthropic": ANTHROPIC,
    "gemini": GEMINI,
    "vertex": VERTEX,
    "azure": AZURE,
    "ollama": OLLAMA,
}


def at_host(host: str) -> Provider | None:
    return next((p for p in PROVIDERS if any(fnmatchcase(host, glob) for glob in p.hosts)), None)


def of_family(name: str | None) -> Provider:
    """The provider behind a dialect's name, or an upstream's. Most hosts imitate OpenAI."""
    return _BY_FAMILY.get((name or "").partition("-")[0], OPENAI)
