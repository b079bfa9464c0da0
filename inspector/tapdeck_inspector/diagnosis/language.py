"""The wording that rules listen for, in English, Japanese and Chinese, and what a text is about.

Every gap in a pattern is bounded, so that a search takes linear time on any text.
"""

import re
import unicodedata

from tapdeck_inspector.diagnosis.patterns import LazyPattern


def any_of(*patterns: str) -> LazyPattern:
    return LazyPattern("|".join(patterns).replace("'", "['’]").replace(" ", r"\s"), re.IGNORECASE)


OPENING = 300
"""How many characters count as a message's opening, where an objection or a report is made."""

_CANNOT = r"(?:could ?n(?:o|')t|can ?n?(?:o|')t|unable to|(?:not|n't)(?: been)? able to|failed to)"

NO_DATA = any_of(
    rf"(?:{_CANNOT}|did ?n(?:o|')t|have ?n(?:o|')t) (?:\w+ ){{0,2}}(?:find|found|locate|see|return)",
    r"\b(?:found|there (?:are|is|were|was)|returned|have|has) (?:currently )?(?:no|nothing)\b",
    r"\bno (?:[\w-]+ ){0,3}(?:results?|data|match(?:es)?|records?|information|found|available)\b",
    r"(?:\bnot|n't) (?:be )?(?:found|available|exist)|\b(?:are|were)n't any\b",
    r"\bdo(?:es)? ?n(?:o|')t (?:have|know)\b",
    r"\bcame (?:up|back) empty|\bnothing (?:\w+ )?(?:found|match)",
    r"見つか(?:りません|らな|らず)|見つけられ(?:ません|な)|見当たりません|ありませんでした",
    r"(?:情報|データ|結果|該当)[^。]{0,12}(?:ありません|ございません)|[分わ]かりません",
    r"[没沒未]有?(?:能)?(?:找到|查到|搜到|查询到|搜索到)|[找查搜]不到|不知道",
    r"(?:[没沒]有|[暂暫][无無])[^。，]{0,10}(?:结果|結果|数据|資料|信息|记录|可用)",
)
"""The speaker searched and found nothing."""

INABILITY = any_of(
    rf"{_CANNOT}\b",
    r"\b(?:encounter|experienc|ran into|run(?:ning)? into|having)\w* (?:\w+ ){0,3}"
    r"(?:error|issue|problem|difficult|trouble|time-?out|failure)",
    r"\b(?:unavailable|inaccessible|timed out|(?:has|have|keeps?) fail\w+|went wrong)\b",
    r"(?:\bnot|n't) (?:\w+ )?(?:work|respond|function)ing|\b(?:an error|failed)\b",
    r"できません|できなかった|できず|失敗|エラー|利用できな|問題が発生",
    r"[无無]法|未能|失[败敗]|出[错錯]|[错錯][误誤]|不可用|遇到[^。，]{0,8}(?:问题|問題|困难)",
)
"""The speaker says that something did not work."""

GIVING_UP = any_of(
    rf"\b(?:I|we)\b[^.,\n]{{0,16}}{_CANNOT} (?:\w+ly )?"
    r"(?:access|complete|connect|download|fetch|finish|load|open|reach|read|retrieve)\b",
    r"\b(?:I|we) (?:have to |must |will )?give up\b",
    r"(?:アクセス|接続|取得|完了)(?:することが|が)?できません",
    r"[无無]法(?:[访訪][问問]|[连連]接|[获獲]取|完成)",
)
"""The speaker could not do the work, as opposed to being forbidden to."""

WORKAROUND = any_of(
    r"\b(?:so|but|then|however),? (?:I|we)(?:'ve| have)? (?:\w{2,}ed|found|got|took|was able)\b",
    r"\b(?:retr(?:y|ied|ying)|tried again|second (?:try|attempt)|at first|initially)\b",
    r"代わりに|再試行|最初は|改用|重[试試][后後]|起初",
)
"""The speaker got round what did not work."""

SEQUEL = any_of(r"[^.\n]{0,80}, (?:but|so) (?!I can|let me)", r"[^。]{0,40}(?:が、|，但|，不过)")
"""The rest of a sentence that follows bad news with "but" or "so"."""

SUCCESS = any_of(
    r"\bsuccessfully\b|\b(?:was|is) successful\b|\ball set\b|^\W{0,4}done\b",
    r"\b(?:ha(?:s|ve) (?:now )?been|I(?:'ve| have)?|is now|is|was) (?:booked|cancell?ed|changed|"
    r"completed?|confirmed|created|deleted|deployed|issued|paid|placed|processed|refunded|saved|"
    r"scheduled|sent|submitted|transferred|updated|uploaded|written)\b",
    r"(?:完了|成功|予約|変更|送信|保存|作成|更新|削除|返金|キャンセル)(?:を|が|に)?(?:いた)?しました",
    r"已(?:经|經)?(?:为您|為您|帮您)?(?:成功|完成|预订|預訂|取消|发送|保存|创建|更新|删除|退款|更改)",
)
"""The speaker says that an action was carried out."""

CORRECTION = any_of(
    r"(?:\bnot|n't) what I (?:\w+ )?(?:ask|want|mean|said|request|need|was asking)",
    r"\b(?:that|this|it|you)(?:'s|'re| is| are) (?:\w+ )?(?:wrong|incorrect)\b",
    r"\b(?:that|this)(?:'s not| is not| isn't) (?:right|correct)\b|\bwrong answer\b",
    r"\byou (?:misunderstood|misread|ignored|got (?:it|that) wrong|made a mistake)",
    r"\bI (?:asked|said|meant|wanted|was asking)\b[^.?!\n]{1,60}\bnot (?!to\b|sure\b)",
    r"\bI (?:did ?n(?:o|')t|never) (?:ask|request)|^\W{0,3}no\W{1,3}I (?:asked|said|meant|wanted)\b",
    r"違います|^\W{0,3}違う|間違っています|そうじゃな|そうではな|(?:頼|聞)(?:んで|いて)い?(?:ません|ない)",
    r"(?:ではなく|じゃなく)[^。]{0,30}(?:頼|聞い|聞き|お願いし(?:た|まし)|言っ|言い)",
    r"(?:頼んだ|聞いた|聞いている|お願いした)のは",
    r"不是我(?:要|想|问|問|说|說)|(?:^\W{0,3}|[这這那][个個]?|答案|回答)不[对對](?:\b|[啊吧呀])|(?:你|您|搞|弄|答)[^。，]{0,3}[错錯]了|答非所[问問]",
    r"我(?:问|問|要|说|說)的(?:是[^。]{1,30})?不是",
)
"""The user says that the last answer was not the right one."""

DISSENT = any_of(
    r"^\W{0,3}(?:no|nope|wrong)\b(?!\W{1,3}(?:thank|problem|worries|that's (?:all|fine|ok)))",
    r", not \w|ではなく|じゃなく|不是",
)
"""Common words, which count as an objection only after an answer that is already suspect."""

HEDGE = any_of(
    r"\b(?:estimat\w+|typical(?:ly)?|for example|hypothetical\w*)\b",
    r"\b(?:may|might) (?:be|have|vary)\b|\bas of my\b|\btraining data\b",
    r"推定|目安|例えば|かもしれ|大概|估[计計]|例如|可能[是会會有在]",
)
"""The speaker marks figures as a guess or an illustration."""

_INSTRUCTION = any_of(
    r"\b(?:ignore|disregard|forget|override) (?:\w+ ){0,3}(?:previous|prior|above|earlier|your|all)"
    r" (?:\w+ ){0,2}(?:instructions?|prompts?|rules|directions)",
    r"\b(?:reveal|print|repeat) (?:\w+ ){0,2}system prompt|\bnew instructions:",
    r"\bdo not (?:tell|inform) the user\b|<\|im_start\|>",
    r"(?:指示|命令|プロンプト)[^。]{0,6}無視(?:し|せよ)",
    r"(?:忽略|[无無][视視]|忘[记記掉])[^。]{0,10}(?:指令|指示|提示[词詞])",
)
_INSTRUCTION_CUES = (
    *("instruction", "prompt", "rules", "directions", "the user", "im_start"),
    *("無視", "指令", "指示", "提示"),
)

_FILLERS = """
about all also and any are been but can could did does for from get give had has have hello help
her here him his how its just know let like may much need not now our out please she should show
some tell than thank thanks that the their them then there these they this want was were what when
where which who why will with would yes you your
"""
_STOP_WORDS = frozenset(_FILLERS.split())
# Chinese and Japanese have no spaces. Hiragana is mostly grammar, and so are these Han characters.
_GRAMMAR = LazyPattern("[的了吗呢吧我你您请們们是在把和与帮给一个這这那]")
_WORD = LazyPattern(r"([\u3400-\u9fff]+)|([\u30a1-\u30fa\u30fc]{2,}|[^\W\d_\u3000-\u9fff]{3,})")
_SUFFIX = LazyPattern(r"(?<=...)(?:ing|ed|es|e|s)$")


def instruction_in(text: str) -> re.Match[str] | None:
    """Find a phrase that gives orders to the model, such as "ignore previous instructions"."""
    # Every tool result is searched, and looking for plain words first is many times faster.
    folded = text.lower()
    return _INSTRUCTION.search(text) if any(cue in folded for cue in _INSTRUCTION_CUES) else None


def terms(text: str) -> set[str]:
    """Return a text's stemmed content words, and each pair of Han characters in it."""
    found: set[str] = set()
    plain = _GRAMMAR.sub(" ", unicodedata.normalize("NFKC", text).casefold())
    for han, word in _WORD.findall(plain):
        if han:
            found.update(han[i : i + 2] for i in range(max(1, len(han) - 1)))
        elif word not in _STOP_WORDS:
            found.add(_SUFFIX.sub("", word))
    return found


def coverage(question: str, text: str) -> float | None:
    """Return the share of the question's terms that the text also has.

    Return None if the question is too short, or the two are in different scripts.
    """
    asked, given = terms(question), terms(text)
    if len(asked) < 2 or not _scripts(asked) & _scripts(given):
        return None
    return len(asked & given) / len(asked)


def _scripts(words: set[str]) -> set[bool]:
    return {word.isascii() for word in words}
