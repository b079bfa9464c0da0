"""The one table of model providers: their hosts, and the variables that their SDKs read.

`tapdeck.mark` imports this into the user's agent, so it uses only the standard library.
"""

from fnmatch import fnmatchcase
from typing import NamedTuple


class Provider(NamedTuple):
    name: str
    """As OpenTelemetry spells it."""
    hosts: tuple[str, ...]
    """Globs for the hosts that take its API key."""
    keys: tuple[str, ...]
    """The environment variables in which its SDKs look for a key, the usual one first."""
    header: str = "Authorization"
    rented: bool = False
    """Anyone can get a host that fits these globs, so such a host is not trusted with a key."""
    login_hosts: tuple[str, ...] = ()
    """Hosts that serve its models to a signed-in user. They are intercepted, but get no API key."""
    other_keys: tuple[str, ...] = ()
    """Variables that a third party's SDK reads in place of `keys`."""
    route: str | None = None
    """The name of its upstream, as in `--upstream anthropic=URL`. OpenAI's is the empty name."""
    base_url_variables: tuple[str, ...] = ()
    """The variables that point its SDKs elsewhere. If several are set, the first one counts."""
    base_url: str | None = None
    """Where its route leads by default. Without one, the route exists only if the user sets it."""


OPENAI = Provider(
    "openai",
    ("api.openai.com", "??.api.openai.com"),
    ("OPENAI_API_KEY",),
    login_hosts=("chatgpt.com",),
    route="",
    base_url_variables=("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    base_url="https://api.openai.com/v1",
)
ANTHROPIC = Provider(
    "anthropic",
    ("api.anthropic.com",),
    ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "x-api-key",
    route="anthropic",
    base_url_variables=("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"),
    base_url="https://api.anthropic.com",
)
GEMINI = Provider(
    "gcp.gemini",
    ("generativelanguage.googleapis.com",),
    ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    "x-goog-api-key",
    login_hosts=("cloudcode-pa.googleapis.com",),
    other_keys=("GOOGLE_GENERATIVE_AI_API_KEY",),
    route="gemini",
    base_url_variables=("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"),
    base_url="https://generativelanguage.googleapis.com",
)
VERTEX = Provider(
    "gcp.vertex_ai",
    ("aiplatform.googleapis.com", "*-aiplatform.googleapis.com"),
    ("GOOGLE_ACCESS_TOKEN",),
    route="vertex",
    base_url_variables=("GOOGLE_VERTEX_BASE_URL",),
)
AZURE = Provider(
    "azure.ai.openai",
    ("*.openai.azure.com", "*.cognitiveservices.azure.com", "*.services.ai.azure.com"),
    ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"),
    "api-key",
    rented=True,
    route="azure",
    base_url_variables=("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE", "AZURE_ENDPOINT"),
)
OLLAMA = Provider(
    "ollama",
    ("ollama.com",),
    ("OLLAMA_API_KEY",),
    route="ollama",
    base_url_variables=("OLLAMA_HOST", "OLLAMA_API_BASE"),
)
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
BY_ROUTE = {provider.route: provider for provider in PROVIDERS if provider.route is not None}
BUILT_IN = {route: provider for route, provider in BY_ROUTE.items() if provider.base_url}
"""The providers to which every proxy has a route."""


def at_host(host: str) -> Provider | None:
    """Return the provider whose API key this host takes, or None."""
    return next((p for p in PROVIDERS if any(fnmatchcase(host, glob) for glob in p.hosts)), None)
