"""The one table of model providers: their hosts, and the variables that their SDKs read.

`tapdeck.mark` imports this into the user's agent, so it uses only the standard library.
"""

from fnmatch import fnmatchcase
from typing import Any, NamedTuple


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
    redirected_unasked: bool = False
    """The mock and a replay set its variables even if the user had not. Some SDKs would object."""
    paths: str | None = None
    """A regular expression for the start of every path that its API serves, where that is known."""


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
    paths=r"/v1/",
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
    paths=r"(/upload|/download)?/v\d\w*/",
)
VERTEX = Provider(
    "gcp.vertex_ai",
    (
        "aiplatform.googleapis.com",
        "*-aiplatform.googleapis.com",
        "aiplatform.*.rep.googleapis.com",
    ),
    ("GOOGLE_ACCESS_TOKEN",),
    route="vertex",
    base_url_variables=("GOOGLE_VERTEX_BASE_URL",),
    redirected_unasked=True,
)
AZURE = Provider(
    "azure.ai.openai",
    (
        "*.openai.azure.com",
        "*.openai.azure.us",
        "*.cognitiveservices.azure.com",
        "*.services.ai.azure.com",
        "*.api.cognitive.microsoft.com",
    ),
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
    redirected_unasked=True,
)
BEDROCK = Provider(
    "aws.bedrock",
    (
        "bedrock-runtime.*.amazonaws.com",
        "bedrock-runtime-fips.*.amazonaws.com",
        "bedrock-mantle.*.api.aws",
    ),
    ("AWS_BEARER_TOKEN_BEDROCK",),
    rented=True,
    route="bedrock",
    base_url_variables=("AWS_ENDPOINT_URL_BEDROCK_RUNTIME",),
    redirected_unasked=True,
)
COHERE = Provider(
    "cohere",
    ("api.cohere.com", "api.cohere.ai"),
    ("CO_API_KEY", "COHERE_API_KEY"),
    route="cohere",
    base_url_variables=("CO_API_URL",),
    base_url="https://api.cohere.com",
)
PROVIDERS = (
    *(OPENAI, ANTHROPIC, GEMINI, VERTEX, AZURE, OLLAMA, BEDROCK, COHERE),
    Provider(
        "anthropic",
        ("aws-external-anthropic.*.api.aws",),
        ("ANTHROPIC_AWS_API_KEY",),
        "x-api-key",
        route="anthropic-aws",
        base_url_variables=("ANTHROPIC_AWS_BASE_URL",),
    ),
    Provider(
        "anthropic",
        ("claude.googleapis.com",),
        VERTEX.keys,
        route="anthropic-google-cloud",
        base_url_variables=("ANTHROPIC_GOOGLE_CLOUD_BASE_URL",),
    ),
    Provider("cerebras", ("api.cerebras.ai",), ("CEREBRAS_API_KEY",)),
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


def _second_route(provider: Provider, route: str, variable: str, **changes: Any) -> Provider:
    """Return a provider as another SDK reaches it, whose base URL has a path of its own."""
    return provider._replace(route=route, base_url_variables=(variable,), base_url=None, **changes)


_SECOND_ROUTES = (
    _second_route(OPENAI, "openai-websocket", "OPENAI_WEBSOCKET_BASE_URL"),
    _second_route(ANTHROPIC, "anthropic-langchain", "ANTHROPIC_API_URL"),
    _second_route(BEDROCK, "openai-bedrock", "AWS_BEDROCK_BASE_URL"),
    _second_route(VERTEX, "anthropic-vertex", "ANTHROPIC_VERTEX_BASE_URL"),
    _second_route(BEDROCK, "anthropic-bedrock", "ANTHROPIC_BEDROCK_BASE_URL"),
    _second_route(BEDROCK, "anthropic-mantle", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL"),
    _second_route(
        AZURE,
        "anthropic-foundry",
        "ANTHROPIC_FOUNDRY_BASE_URL",
        keys=("ANTHROPIC_FOUNDRY_API_KEY",),
    ),
)
BY_ROUTE = {one.route: one for one in (*PROVIDERS, *_SECOND_ROUTES) if one.route is not None}
BUILT_IN = {route: provider for route, provider in BY_ROUTE.items() if provider.base_url}
"""The providers to which every proxy has a route."""


def at_host(host: str) -> Provider | None:
    """Return the provider whose API key this host takes, or None."""
    return next((p for p in PROVIDERS if any(fnmatchcase(host, glob) for glob in p.hosts)), None)
