"""The words that strict scoring knows. Many are Open Images labels, which Florence-2 uses in place of COCO's."""


def _split(names: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in names.split(","))


COCO_NAMES = _split(
    """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant, stop sign,
    parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, backpack, umbrella,
    handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove, skateboard,
    surfboard, tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange,
    broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed, dining table, toilet, tv, laptop,
    mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase, scissors,
    teddy bear, hair drier, toothbrush"""
)

# Each group names one thing, so any member stands for any other.
SYNONYMS = tuple(
    _split(group)
    for group in (
        "person, human",
        "bicycle, bike",
        "car, automobile",
        "motorcycle, motorbike, motor bike, motor cycle",
        "airplane, aeroplane, plane, air plane, aircraft",
        "truck, lorry",
        "traffic light, traffic signal, stoplight, stop light",
        "fire hydrant, hydrant",
        "cow, cattle",
        "backpack, rucksack, back pack",
        "handbag, purse, hand bag",
        "tie, necktie",
        "suitcase, suit case",
        "frisbee, flying disc",
        "skis, ski",
        "snowboard, snow board",
        "skateboard, skate board",
        "surfboard, surf board",
        "baseball glove, baseball mitt",
        "tennis racket, tennis racquet",
        "wine glass, wineglass",
        "hot dog, hotdog",
        "donut, doughnut",
        "couch, sofa",
        "potted plant, houseplant, house plant, pot plant, pottedplant",
        "dining table, dinner table, dining room table, kitchen table, diningtable",
        "tv, television, tvmonitor",
        "remote, remote control",
        "cell phone, cellphone, mobile phone, smartphone, smart phone",
        "microwave, microwave oven",
        "refrigerator, fridge",
        "teddy bear, teddy, teddybear",
        "hair drier, hair dryer, hairdryer, blow dryer",
        "toothbrush, tooth brush",
        "woman, lady",
        "airliner, jetliner",
        "kitten, kitty",
        "bulldog, bull dog",
        "racket, racquet",
        "hamburger, burger",
    )
)

# Words that count for the name but not the other way round: a woman is a person, yet "person" does not say "woman".
ALSO_CALLED = {
    name: _split(words)
    for name, words in {
        "person": "man, woman, boy, girl, child, lady",
        "car": "taxi, sedan, suv, limousine",
        "motorcycle": "dirt bike, moped, motor scooter",
        "airplane": "airliner, jetliner, jet plane",
        "train": "locomotive, train car",
        "boat": "sailboat, canoe, ship, watercraft",
        "bird": "duck, goose, swan, owl, parrot, eagle, pigeon, seagull, sparrow",
        "cat": "kitten, kitty",
        "dog": "puppy, bulldog, bull dog",
        "horse": "pony, foal",
        "sheep": "lamb",
        "cow": "bull",
        "suitcase": "luggage",
        "sports ball": "ball",
        "baseball bat": "bat",
        "tennis racket": "racket, racquet",
        "racket": "tennis racket, tennis racquet",
        "cup": "mug, teacup",
        "sandwich": "hamburger, burger",
        "cake": "cupcake",
        "chair": "armchair",
        "couch": "loveseat, sofa bed",
        "dining table": "table",
        "toilet": "toilet bowl",
        "tv": "computer monitor",
        "cell phone": "phone",
    }.items()
}

# Phrases that hold a name without being that thing. COCO's own ("hot dog", "teddy bear") need not be repeated.
OTHER_THINGS = _split(
    """bicycle wheel, bicycle helmet, bike rack, bus stop, bus station, train station, train track, cable car,
    car seat, car mirror, cat furniture, cat food, dog bed, dog food,
    bird feeder, bottle opener, pizza cutter, cake stand, orange juice, toilet paper,
    tv stand, mouse pad, musical keyboard, coffee table, billiard table, table tennis, flower bed, truck bed,
    ski pole, ski lift, ski slope, toaster oven, human face, human head, human hair, human eye, human ear,
    human nose, human mouth, human beard, human arm, human hand, human leg, human foot"""
)

# Phrases that are not a kind of their last word, as a "grey squirrel" is a kind of squirrel.
MISNOMERS = _split(
    """corn dog, prairie dog, sea horse, rocking horse, pit bull, jet ski, red panda, sea lion, mountain lion,
    guinea pig, flying fox, koala bear, gummy bear, sea cucumber, sea urchin, ice cream"""
)

# Without its "s", each of these is another word: "a glass" does not mention glasses.
ONLY_PLURAL = _split("glasses, spectacles, shades, shorts, pants, jeans, tights, trunks, scissors, greens, news")

IRREGULAR_PLURALS = {
    "person": "people",
    "child": "children",
    "mouse": "mice",
    "goose": "geese",
    "foot": "feet",
    "tooth": "teeth",
    "ox": "oxen",
    "bus": "busses",
    "cactus": "cacti",
    "fungus": "fungi",
    "octopus": "octopi",
    "hippopotamus": "hippopotami",
    "louse": "lice",
    "larva": "larvae",
    "antenna": "antennae",
}
