"""What the sample mail is written from. A {slot} is filled with one of the choices of that name."""

from typing import NamedTuple


class Kind(NamedTuple):
    subjects: tuple[str, ...]
    sentences: tuple[str, ...]
    domains: tuple[str, ...]
    html_share: float


def _choices(text: str) -> tuple[str, ...]:
    return tuple(choice.strip() for choice in text.split("|"))


SLOTS = {
    "name": _choices(
        "Dana|Emil|Farah|Goran|Hana|Ivo|Jules|Kira|Lars|Mina|Noor|Otto|Petra|Quinn|Rosa|Sami|Tove|Uma|Vik|Wren"
    ),
    "day": _choices("Monday|Tuesday|Wednesday|Thursday|Friday|Saturday|Sunday|next week|tomorrow|tonight"),
    "document": _choices(
        "budget|agenda|draft|roadmap|timesheet|proposal|floor plan|minutes|contract|forecast|checklist|"
        "handbook|rota|slide deck|survey|estimate"
    ),
    "team": _choices("finance|support|design|warehouse|legal|research|facilities|payroll|sales|editorial"),
    "room": _choices("the library|room four|the canteen|the annex|the lab|the workshop|the lobby|my office"),
    "opinion": _choices("clear|too long|nearly done|unfinished|sensible|confusing|overdue|tidy|ambitious"),
    "component": _choices(
        "parser|scheduler|cache|installer|resolver|backup job|compiler|allocator|test suite|logger|router|"
        "driver|index|queue runner"
    ),
    "fault": _choices("timeout|deadlock|leak|regression|warning|crash|race|typo|overflow|slowdown"),
    "change": _choices("patch|rebase|upgrade|refactoring|revert|merge|migration|cleanup"),
    "outing": _choices("picnic|concert|hike|swim|museum visit|barbecue|rehearsal|bike ride|quiz|film"),
    "place": _choices(
        "the lake|the harbour|the old mill|the park|the market|the coast|the village|the hills"
    ),
    "food": _choices("soup|bread|plum cake|lentils|dumplings|salad|pancakes|risotto|apples|cheese"),
    "relative": _choices("sister|uncle|neighbour|cousin|grandmother|brother|niece|father"),
    "goods": _choices("kettle|bookshelf|raincoat|notebook|lamp|toner|bicycle pump|blanket|kite|headphones"),
    "prize": _choices("jackpot|gift card|luxury cruise|cash bonus|sports car|gold bar|voucher|smartphone"),
    "hurry": _choices("Act now|Hurry|Last chance|Do not delay|Urgent|Limited time|Final notice|Today only"),
    "hype": _choices("amazing|guaranteed|exclusive|incredible|risk-free|secret|unbeatable|miracle|instant"),
    "remedy": _choices("pills|slimming drops|hair serum|tablets|supplements|energy capsules|detox tea"),
    "scheme": _choices("crypto robot|forex system|penny stock|casino bonus|payday loan|mining pool|token"),
    "service": _choices("mailbox|bank account|wallet|cloud storage|subscription|card|parcel|tax refund"),
    "threat": _choices("suspended|locked|deleted|frozen|terminated|restricted|cancelled|blocked"),
    "official": _choices("barrister|bank director|diplomat|claims agent|auditor|trustee|widow|minister"),
    "click": _choices("Click here|Claim it here|Order online|Sign up free|Confirm here|Tap this link"),
}

HAM = (
    Kind(
        _choices("Re: {document} for {team}|Meeting on {day}|Notes on the {document}|Re: {team} review"),
        _choices(
            "I read the {document} and found it {opinion}.|"
            "Could we meet in {room} on {day} at {hour}?|"
            "{name} from {team} will update the {document} by {day}.|"
            "Page {number} still looks {opinion} to me.|"
            "Thanks for sending the {document} so quickly.|"
            "We agreed to ask {team} before {day}.|"
            "{name} is away until {day}, so I booked {room}.|"
            "The {document} is in the {team} folder.|"
            "Let me know whether {hour} suits you and {name}.|"
            "I moved the {team} figures into the {document}."
        ),
        ("example.org", "partner.example.com", "office.example.net"),
        0.15,
    ),
    Kind(
        _choices("[dev] {fault} in the {component}|Re: [dev] {component} {change}|[dev] Review: {change}"),
        _choices(
            "The {component} shows a {fault} since the last {change}.|"
            "{name} traced it to line {number}.|"
            "I can reproduce the {fault} with {number} threads.|"
            "This {change} makes the {component} {opinion}.|"
            "The build log is at {link} if anyone wants it.|"
            "We should test the {component} before {day}.|"
            "After the {change} the {fault} went away.|"
            "Does the {component} still depend on the {component}?|"
            "{name} suggested a smaller {change} instead.|"
            "I filed the {fault} as ticket {number}."
        ),
        ("lists.example.net", "dev.example.com"),
        0.0,
    ),
    Kind(
        _choices("{outing} on {day}?|Re: {place}|Recipe for {food}|Photos from {place}"),
        _choices(
            "Shall we go to {place} on {day}?|"
            "My {relative} is bringing {food} to the {outing}.|"
            "{name} said the {outing} starts at {hour}.|"
            "We had {food} and {food} near {place}.|"
            "I left your {goods} with my {relative}.|"
            "It rained, so the {outing} moved to {day}.|"
            "Say hello to {name} and your {relative}.|"
            "The bus to {place} leaves at {hour}."
        ),
        ("home.example.net", "post.example.com"),
        0.3,
    ),
    Kind(
        _choices("Your {goods} has shipped|Receipt for order {number}|Library news for {day}"),
        _choices(
            "Order {number} with your {goods} arrives on {day}.|"
            "We charged {money} to your card for the {goods}.|"
            "You can follow the parcel at {link} as usual.|"
            "Our shop at {place} opens at {hour} on {day}.|"
            "Returns of the {goods} are free for {number} days.|"
            "{name} from {team} packed your order.|"
            "Members are welcome at the {outing} in {room}.|"
            "Your account settings are at {link} for changes."
        ),
        ("shop.example.com", "news.example.net"),
        0.8,
    ),
)

SPAM = (
    Kind(
        _choices("WINNER! Claim your {prize}|{hurry}: your {prize} is waiting!|You won {money}!!!"),
        _choices(
            "Congratulations, you are the winner of an {hype} {prize}!|"
            "{click}: {link}|"
            "{hurry}!|"
            "Your address was drawn for {money} in our lottery.|"
            "Pay a small fee of {money} to get the {prize}.|"
            "Only {number} lucky people get this {hype} offer!|"
            "Your {prize} expires {day}!"
        ),
        ("lucky-draw.example", "prizes4you.example", "mega-win.example"),
        0.7,
    ),
    Kind(
        _choices("{hype} {remedy}, {number}% off|Cheap {remedy} online|Make {money} a day with our {scheme}"),
        _choices(
            "Buy {hype} {remedy} with no prescription!|"
            "Earn {money} a day with this {hype} {scheme}.|"
            "{click}: {link}|"
            "{hurry}, save {number}% on {remedy}!|"
            "Experts hate this {hype} {scheme}.|"
            "Discreet worldwide shipping on all {remedy}.|"
            "{name} got rich with our {scheme} in {number} days!|"
            "To be removed from our offers, visit {link}"
        ),
        ("best-meds.example", "fast-profit.example", "dealz.example"),
        0.6,
    ),
    Kind(
        _choices("{hurry}: your {service} will be {threat}|Verify your {service}|Security alert {number}"),
        _choices(
            "Dear customer, your {service} has been {threat}.|"
            "Verify your password immediately: {link}|"
            "Unless you confirm within {number} hours your {service} will be {threat}.|"
            "{click}: {link}|"
            "We detected unusual sign-in activity on your {service}.|"
            "{hurry}: a payment of {money} failed."
        ),
        ("secure-verify.example", "account-alerts.example"),
        0.8,
    ),
    Kind(
        _choices("Confidential proposal from a {official}|Inheritance of {money}|{hurry}, dear friend"),
        _choices(
            "I am a {official} and seek your confidential assistance.|"
            "A late client left an inheritance of {money}.|"
            "You will receive {number}% of the funds as beneficiary.|"
            "Kindly send your {service} details by {day}.|"
            "This transfer is {hype} and strictly legal.|"
            "The {official} needs {money} to release the consignment."
        ),
        ("freemail.example", "trust-chambers.example"),
        0.1,
    ),
)
