"""Makes up shop reviews in English and Korean, so that the demo needs no download.

Like real reviews they use many words for few ideas, most of them rare, so a handful of labelled rows cannot
show them all. They are far easier than real ones all the same: see docs/benchmarks.md for real figures.
"""

import random

ENGLISH = {
    "thing": "kettle lamp jacket backpack keyboard blender pillow camera speaker chair tent watch mug printer",
    "part": "finish stitching handle design packaging battery colour fit manual delivery sound build",
    "very": "really quite simply rather very truly honestly",
    "good": "excellent sturdy lovely superb flawless splendid reliable elegant delightful brilliant solid charming "
    "smooth gorgeous impressive dependable perfect marvellous wonderful handy neat terrific stellar fabulous "
    "graceful pleasant admirable durable refined stunning comfortable generous exquisite magnificent tidy",
    "bad": "awful flimsy ugly dreadful faulty shoddy useless clumsy horrible rotten fragile tacky rough hideous "
    "pathetic unreliable broken miserable terrible awkward messy lousy dismal atrocious crude nasty "
    "appalling brittle sloppy ghastly painful stingy wretched defective grubby",
    "frames": [
        "The {part} is {very} {mood}.",
        "This {thing} is {mood} and {mood}.",
        "I found the {part} {mood}.",
        "What a {mood} {thing}!",
        "After a week the {thing} still seems {mood}.",
    ],
    "asides": ["I bought this {thing} for my sister.", "It came on a Tuesday.", "My old {thing} was ten years old."],
}
KOREAN = {
    "thing": "주전자 조명 가방 키보드 베개 카메라 스피커 의자 텐트 시계 프린터 선풍기",
    "part": "마감 바느질 손잡이 디자인 포장 배터리 색깔 크기 설명서 배송 소리 품질",
    "very": "정말 아주 너무 꽤 진짜 상당히",
    "good": "훌륭해요 튼튼해요 예뻐요 완벽해요 깔끔해요 편해요 멋져요 좋아요 든든해요 만족스러워요 고급스러워요 "
    "뛰어나요 근사해요 산뜻해요 탁월해요 야무져요 훈훈해요 세련됐어요 최고예요 알차요 쾌적해요 꼼꼼해요 "
    "사랑스러워요 놀라워요 믿음직해요 정교해요 아름다워요 흡족해요",
    "bad": "형편없어요 허술해요 못생겼어요 엉망이에요 지저분해요 불편해요 조잡해요 나빠요 불안해요 실망스러워요 "
    "촌스러워요 부실해요 끔찍해요 답답해요 허접해요 엉성해요 한심해요 투박해요 최악이에요 빈약해요 "
    "불쾌해요 거칠어요 짜증나요 어설퍼요 의심스러워요 초라해요 흉해요 아쉬워요",
    "frames": ["{part}도 {very} {mood}.", "이 {thing} {very} {mood}.", "써 보니 {part}까지 {mood}.", "{thing} {mood}!"],
    "asides": ["동생 주려고 {thing} 샀어요.", "화요일에 받았어요.", "전에 쓰던 {thing}도 같은 회사 거예요."],
}


class Words(dict):
    """Gives a fresh word each time that a frame asks for one; the first of each list most often."""

    def __init__(self, language, mood, chance):
        self.language, self.mood, self.chance = language, mood, chance

    def __missing__(self, slot):
        words = self.language[self.mood if slot == "mood" else slot].split()
        return self.chance.choices(words, [(rank + 3) ** -0.5 for rank in range(len(words))])[0]


def reviews(count, seed):
    """(text, mood) pairs. One remark in ten goes against the review's mood."""
    chance = random.Random(seed)
    for _ in range(count):
        language, mood = chance.choice([ENGLISH, KOREAN]), chance.choice(["good", "bad"])
        frames = chance.sample(language["frames"], chance.randint(1, 3))
        frames += chance.sample(language["asides"], chance.randint(0, 1))
        chance.shuffle(frames)
        moods = [mood if chance.random() < 0.9 else {"good": "bad", "bad": "good"}[mood] for _ in frames]
        yield " ".join(f.format_map(Words(language, m, chance)) for f, m in zip(frames, moods, strict=True)), mood
